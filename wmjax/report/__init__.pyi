from . import figures, maps
from .explorer import explore
from .findings import Finding, named
from .indicator_folder import measure_into, merge_into
from .indicator_views import print_indicators
from .maps import city_map, failure_map
from .tables import as_csv, as_html, as_json, as_latex, as_markdown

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
    "maps",
    "measure_into",
    "merge_into",
    "named",
    "print_indicators",
]
