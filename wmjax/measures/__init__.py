"""The paper's measurements. Each module gives per-item outcomes and reduces them to its indicators."""

from wmjax.measures import failure
from wmjax.measures.meanings import MEANINGS
from wmjax.measures.reconstruction import reconstruct
from wmjax.measures.study import Study
from wmjax.measures.table import NAMES, indicators

__all__ = ["MEANINGS", "NAMES", "Study", "failure", "indicators", "reconstruct"]
