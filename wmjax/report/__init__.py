"""Tables, figures, the ride explorer and the record of what made them."""

from wmjax.report import figures
from wmjax.report.explorer import explore
from wmjax.report.figures import failure_map
from wmjax.report.findings import Finding, measure_into, named
from wmjax.report.provenance import is_finished, provenance
from wmjax.report.tables import as_csv, as_html, as_json, as_latex, as_markdown, print_indicators, write_indicators

__all__ = [
    "Finding",
    "as_csv",
    "as_html",
    "as_json",
    "as_latex",
    "as_markdown",
    "explore",
    "failure_map",
    "figures",
    "is_finished",
    "measure_into",
    "named",
    "print_indicators",
    "provenance",
    "write_indicators",
]
