from . import figures, maps
from .explorer import explore
from .findings import Finding, measure_into, named
from .maps import city_map, failure_map
from .provenance import is_finished
from .tables import as_csv, as_html, as_json, as_latex, as_markdown, print_indicators, write_indicators

__all__ = [
    "Finding",
    "as_csv",
    "as_html",
    "as_json",
    "as_latex",
    "as_markdown",
    "city_map",
    "explore",
    "failure_map",
    "figures",
    "is_finished",
    "maps",
    "measure_into",
    "named",
    "print_indicators",
    "write_indicators",
]
