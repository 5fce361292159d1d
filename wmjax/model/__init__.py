"""One transformer, the ideal driver behind the same interface, checkpoints and importers."""

from wmjax.model.checkpoint import load, save
from wmjax.model.interface import Model, Site
from wmjax.model.taxi import Card, Taxi
from wmjax.model.transformer import Architecture, Transformer

__all__ = ["Architecture", "Card", "Model", "Site", "Taxi", "Transformer", "load", "save"]
