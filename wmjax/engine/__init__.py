"""Edits, readouts, policies, rollout, forks of a prefix, sweeps and batching."""

from wmjax.engine.edits import Edit, add, clamp, edit, patch, project_out
from wmjax.engine.hooks import At, per_ride
from wmjax.engine.passes import Prefix, branch, fork, read
from wmjax.engine.policies import Detour, Policy, Sample, Truncated
from wmjax.engine.readouts import Readout, Totals, activations, logit_lens, readout, top_token
from wmjax.engine.rollout import Driven, rollout
from wmjax.engine.running import drive, replay, replay_last
from wmjax.engine.sweep import Grid, sweep

__all__ = [
    "At",
    "Detour",
    "Driven",
    "Edit",
    "Grid",
    "Policy",
    "Prefix",
    "Readout",
    "Sample",
    "Totals",
    "Truncated",
    "activations",
    "add",
    "branch",
    "clamp",
    "drive",
    "edit",
    "fork",
    "logit_lens",
    "patch",
    "per_ride",
    "project_out",
    "read",
    "readout",
    "replay",
    "replay_last",
    "rollout",
    "sweep",
    "top_token",
]
