"""What a command prints: aligned names and values, or one JSON object."""

import json as json_module
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wmjax.files import is_open_as


def print_facts(facts: Mapping[str, Any], json: bool, written: Path | None = None) -> None:
    """If the file `written` is standard output, the facts go to standard error."""

    def shown(value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or "not measured"
        return f"{value:,.4g}" if isinstance(value, float) and value < 100 else f"{value:,.0f}"

    lines = (f"{name.replace('_', ' '):<{max(map(len, facts))}}  {shown(value)}" for name, value in facts.items())
    stream = sys.stderr if written and is_open_as(written, 1) else sys.stdout
    print(json_module.dumps(facts) if json else "\n".join(lines), file=stream)
