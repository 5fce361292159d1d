"""One transformer, the interface that it shares with built and users' models, checkpoints and importers."""

from wmjax.model.checkpoint import load, save
from wmjax.model.interface import Attend, Heads, Model, Residual, Site, Tap
from wmjax.model.taxi import Card, Taxi
from wmjax.model.transformer import Architecture, Transformer
from wmjax.pytree import Pytree, static
from wmjax.rides import State

__all__ = [
    "Architecture",
    "Attend",
    "Card",
    "Heads",
    "Model",
    "Pytree",
    "Residual",
    "Site",
    "State",
    "Tap",
    "Taxi",
    "Transformer",
    "load",
    "save",
    "static",
]
