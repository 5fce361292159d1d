"""The host's side: the engine over any number of rides and cells, in batches that fit memory, devices and hosts."""

from wmjax.run.drive import drive, replay, replay_last
from wmjax.run.grid import Grid
from wmjax.run.store import load_grid
from wmjax.run.sweep import sweep

__all__ = ["Grid", "drive", "load_grid", "replay", "replay_last", "sweep"]
