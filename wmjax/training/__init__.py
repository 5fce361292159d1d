"""Batches, objectives, the recipe and the training loop."""

from wmjax.training.loop import train
from wmjax.training.validation import held_out_kl

__all__ = ["held_out_kl", "train"]
