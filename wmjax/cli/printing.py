"""What a command prints: aligned names and values, or one JSON object."""

import json as json_module
from collections.abc import Mapping
from typing import Any


def print_facts(facts: Mapping[str, Any], json: bool) -> None:
    def shown(value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or "not measured"
        return f"{value:,.4g}" if isinstance(value, float) and value < 100 else f"{value:,.0f}"

    lines = (f"{name.replace('_', ' '):<{max(map(len, facts))}}  {shown(value)}" for name, value in facts.items())
    print(json_module.dumps(facts) if json else "\n".join(lines))
