"""Which parts of a model carry a behaviour. Each method is a sweep of edits, and gives a table with its figure."""

from wmjax.circuits.attention import attention
from wmjax.circuits.direct import logit_attribution
from wmjax.circuits.matched import counterfactuals
from wmjax.circuits.metrics import goalward, legal_probability, write
from wmjax.circuits.parts import ablate
from wmjax.circuits.patching import ablation, attribution, patching, path_patching

__all__ = [
    "ablate",
    "ablation",
    "attention",
    "attribution",
    "counterfactuals",
    "goalward",
    "legal_probability",
    "logit_attribution",
    "patching",
    "path_patching",
    "write",
]
