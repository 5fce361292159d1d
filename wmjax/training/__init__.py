"""The objective, the recipe and the training loop."""

from wmjax.training.loop import train
from wmjax.training.objective import held_out_kl

__all__ = ["held_out_kl", "train"]
