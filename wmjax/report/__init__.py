"""Tables, figures and the record of what made them."""

from wmjax.report.provenance import is_finished, provenance
from wmjax.report.tables import (
    as_csv,
    as_html,
    as_json,
    as_latex,
    as_markdown,
    print_indicators,
    write_indicators,
)

__all__ = [
    "as_csv",
    "as_html",
    "as_json",
    "as_latex",
    "as_markdown",
    "is_finished",
    "print_indicators",
    "provenance",
    "write_indicators",
]
