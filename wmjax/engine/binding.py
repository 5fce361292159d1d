"""Before a pass: its hooks are checked, and bound to their functions as those are now."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool

from wmjax.engine.edits import Edit
from wmjax.engine.fitted import require_fitted_for
from wmjax.engine.hooks import PER_RIDE_ADVICE, listed, require_one_per_ride
from wmjax.engine.readouts import Readout
from wmjax.errors import InputError
from wmjax.model import Taxi
from wmjax.pytree import is_traced, require_shape
from wmjax.rides import Rides, State, follow
from wmjax.rides.state import last_position

Hooks = tuple[tuple[Edit, ...], tuple[Readout, ...]]
Tokens = Literal["given", "earlier", "last", "driven", "onward"]  # that a pass edits; "onward" from the last given


def hooks_of(edits: Sequence[Edit], readouts: Sequence[Readout]) -> Hooks:
    return listed(edits, Edit), listed(readouts, Readout)


def bound(taxi: Taxi, hooks: Hooks, shape: tuple[int, ...], n_positions: int) -> tuple[Taxi, Hooks]:
    """Ready for the `jit` of a pass over (rides, tokens) of this `shape`."""
    own, edits = (tuple(each.bound_for(taxi.model, n_positions) for each in some) for some in (taxi.edits, hooks[0]))
    readouts = tuple(each.bound_for(taxi, State.shaped(*shape), n_positions) for each in hooks[1])
    return taxi.anonymous().replace(edits=own), (edits, readouts)


def require_usable(taxi: Taxi, rides: Rides, n_tokens: int, hooks: Hooks, tokens: Tokens) -> None:
    """Checks that need no array's value, or only a concrete one. They run before anything is compiled."""
    require_shape("the rides' table of tokens", rides.tokens, (None, None))
    rides.require_moves_of(taxi.world)
    for name in ("length", "index"):
        require_shape(f"the rides' {name}", getattr(rides, name), rides.tokens.shape[:1])
    if n_tokens > taxi.model.context:
        raise InputError(
            f"a ride of {n_tokens} tokens is past the context of {taxi.card.name}, which is {taxi.model.context}"
        )
    require_fitted_for(taxi, (taxi.edits, hooks))
    for hook in (*hooks[0], *hooks[1]):
        hook.require_within(taxi.model)
    require_one_per_ride(hooks, len(rides))
    for edit in hooks[0]:
        if (n_flags := getattr(edit.mask, "size", 0)) > taxi.model.context + 1:
            raise InputError(f"a mask of {n_flags:,} flags is longer than any ride; {PER_RIDE_ADVICE}")
        if taxi.is_known:  # in the runner's batches the number of rides means nothing
            edit.require_unambiguous(len(rides))
        edit.require_for_rides(rides)
        if any(each is not None for each in (edit.depths, edit.mask, edit.condition)):
            edit.require_to_act(_reached(taxi, rides, n_tokens, tokens))


def _reached(taxi: Taxi, rides: Rides, n_tokens: int, tokens: Tokens) -> Bool[np.ndarray, "positions"]:
    """The positions at which a pass can edit some ride."""
    position = np.arange(n_tokens)
    if tokens == "driven" or is_traced((rides, taxi.world)):
        return position >= 0
    if tokens == "given":
        return position < rides.n_read.max()
    last = np.asarray(last_position(follow(taxi.world, rides)))
    return {"earlier": position < last.max(), "last": np.isin(position, last), "onward": position >= last.min()}[tokens]
