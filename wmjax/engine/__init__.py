"""The pure core: edits, readouts, policies, rollout and forks of a prefix, as functions of one batch."""

from wmjax.engine.builtin_edits import add, clamp, patch, project_out
from wmjax.engine.edits import Edit, edit
from wmjax.engine.hooks import At, per_ride
from wmjax.engine.passes import Prefix, branch, fork, read
from wmjax.engine.policies import Detour, Policy, Sample, Truncated
from wmjax.engine.readouts import Readout, Totals, activations, logit_lens, readout, top_token
from wmjax.engine.rollout import Driven, rollout

__all__ = [
    "At",
    "Detour",
    "Driven",
    "Edit",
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
    "edit",
    "fork",
    "logit_lens",
    "patch",
    "per_ride",
    "project_out",
    "read",
    "readout",
    "rollout",
    "top_token",
]
