"""Readouts: what to take from the activations. Nothing is kept unless a readout asks for it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from wmjax.engine.forward import Pass
from wmjax.engine.hooks import At, Hook, over_tokens
from wmjax.engine.sites import LOGITS, shape_at
from wmjax.engine.traced import as_data, as_of_now
from wmjax.errors import InputError
from wmjax.model import Model, Taxi
from wmjax.pytree import Pytree, static
from wmjax.reductions import argmax, sum_by
from wmjax.rides import State

Label = Callable[[State], Int[Array, "*shape"]]


def labels_of(label: Label, state: State) -> Int[Array, "*shape"]:
    """-1 where there is no true state."""
    labels = jnp.asarray(label(state))
    if jnp.issubdtype(labels.dtype, jnp.floating):
        raise InputError(f"a label must give whole numbers, not {labels.dtype}; round it and use .astype(int)")
    return jnp.where(state.live, labels.astype(jnp.int32), -1)


def _given(labels: Array, state: State) -> Array:
    return labels


def _along(flags: Array, values: Array) -> Array:
    """`flags` for the leading axes of `values`, shaped to broadcast over the rest."""
    return jnp.expand_dims(flags, range(flags.ndim, values.ndim))


class Totals(Pytree):
    """Sums by class. Their size does not depend on the number of rides.

    Attributes:
        sum: (classes, layers, …)
        count: (classes,) The tokens in each class.
    """

    sum: Any
    count: Int[Array | np.ndarray, "classes"]

    @property
    def mean(self) -> Any:
        """(classes, layers, …) NaN for a class that never occurred."""
        xp = jnp if isinstance(self.count, jax.Array) else np
        count = xp.where(self.count > 0, self.count, xp.nan)
        return jax.tree.map(lambda total: (total.T / count).T, self.sum)


class Readout(Hook):
    """Something to record from the activations, with its settings and its place. Each method gives a new readout.

    Its values are shaped (rides, tokens, layers, …), and are zero at tokens that are not read.
    """

    label: Label | None = None
    classes: int = static(default=0)
    outer: bool = static(default=False)
    actions_only: bool = static(default=False)

    def at_logits(self, *, actions_only: bool = False) -> Self:
        """Read the output logits, or more cheaply just the actions'. The result has no layer axis."""
        return self.replace(layers=None, known=None, site=LOGITS, actions_only=actions_only)

    def total_by(self, label: Label, classes: int, *, outer: bool = False) -> Self:
        """Sum on the device by class, to give `Totals`. Tokens after an illegal move are left out.

        Args:
            label: A function from a `State` to whole numbers. One outside the classes, such as -1, leaves a token out.
                If it needs arrays, `jax.tree_util.Partial` keeps them from being compiled in.
            classes: How many there are.
            outer: Sum each vector's outer product with itself, as a least-squares probe needs.

        >>> by_depth = wm.activations().at(7).total_by(lambda state: state.depth, classes=3)
        >>> wm.replay(taxi, rides, [by_depth])[0].mean.shape
        (3, 1, 96)
        """
        return self.replace(label=as_data(label), classes=classes, outer=outer)

    def n_words(self, taxi: Taxi) -> int:
        """How many of the logits it reads."""
        return taxi.world.n_actions if self.actions_only else taxi.model.vocabulary

    def bound_for(self, taxi: Taxi, state: State, n_positions: int) -> Self:
        """`bound`, and its label too, for tokens shaped like `state` in rides of `n_positions`."""
        shape = (self.n_words(taxi),) if self.site == LOGITS else shape_at(self.site, taxi.model, n_positions)
        chosen = shape if self.chosen_heads is None else (len(self.chosen_heads), shape[1])
        label = None if self.label is None else as_of_now(self.label, state)
        return self.bound(chosen).replace(label=label, shape=shape)

    def with_labels_of(self, state: State, source: tuple[Array, Array]) -> Self:
        """For tokens that were moved here from the places `source` in `state`."""
        return self if self.label is None else self.replace(label=Partial(_given, self._labels(state)[source]))

    def _labels(self, state: State) -> Int[Array, "rides tokens"]:
        assert self.label is not None
        return labels_of(self.label, state)

    def reach(self, n_layers: int) -> Int[Array | np.ndarray, "n"]:
        """The layers that must run for this readout."""
        return np.array([n_layers]) if self.site == LOGITS else self.placed_layers()

    def read(self, model: Model, result: Pass, state: State) -> Any:
        def one_layer(h: Array, layer: Array) -> Any:
            def one_token(readout: Readout, h: Array, state: State) -> Any:
                return jax.tree.map(jnp.asarray, readout.call(h, At(layer, state)))

            return over_tokens(one_token, self.replace(label=None), h, state)

        if self.site == LOGITS:
            logits = model.unembed(result.last, self.shape[0] if self.actions_only else None)
            values = one_layer(logits, jnp.int32(model.n_layers))
        else:
            layers, every = jnp.asarray(self.placed_layers()), result.activations[self.site]
            chosen = jnp.stack(every)[layers] if self.known is None else jnp.stack([every[at] for at in self.known])
            chosen = jnp.where(_along(jnp.asarray(self.out_of_range(model)), chosen), jnp.nan, chosen)
            chosen = chosen if self.chosen_heads is None else chosen[..., self.chosen_heads, :]
            # One layer at a time: what a readout works through, such as a score for each intersection, can be large.
            by_layer = jax.lax.map(lambda each: one_layer(*each), (chosen, layers))
            values = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 2), by_layer)
        return self._record(values, state) if self.label is None else self._total(values, state)

    def _record(self, values: Any, state: State) -> Any:
        return jax.tree.map(lambda x: jnp.where(_along(state.read, x), x, jnp.zeros((), x.dtype)), values)

    def _total(self, values: Any, state: State) -> Totals:
        label = self._labels(state).reshape(-1)

        def total(x: Array) -> Array:
            flat = x.reshape(-1, *x.shape[2:]).astype(jnp.promote_types(x.dtype, jnp.int32))
            return sum_by(flat, label, self.classes)

        def total_outer(x: Array) -> Array:
            flat = x.reshape(-1, *x.shape[2:])
            members = (jnp.where(_along(label == index, flat), flat, 0) for index in range(self.classes))
            return jnp.stack([jnp.einsum("n...i,n...j->...ij", each, each) for each in members])

        return Totals(jax.tree.map(total_outer if self.outer else total, values), total(state.live))


def readout(function: Callable[..., Any]) -> Callable[..., Readout]:
    """Turn `function(h, at, **settings)` into a maker of readouts.

    The function is written with `jax.numpy` for one token of one ride, and returns an array or a dict of arrays.

    >>> @wm.readout
    ... def size(h, at):
    ...     return jax.numpy.linalg.norm(h)
    >>> wm.replay(taxi, rides, [size().at(7)])[0].shape
    (8, 4, 1)
    """

    @functools.wraps(function)
    def make(**settings: Any) -> Readout:
        return Readout(function, settings)

    return make


def read_all(readouts: Sequence[Readout], model: Model, result: Pass, state: State) -> list[Any]:
    return [each.read(model, result, state) for each in readouts]


@readout
def activations(h: Float[Array, "width"], at: At) -> Float[Array, "width"]:
    """A readout of the activation itself."""
    return h


@readout
def logit_lens(h: Float[Array, "width"], at: At, *, model: Model) -> Float[Array, "vocabulary"]:
    """A readout of the logits, (vocabulary,), that `model` would give if this layer were its last."""
    return model.unembed(h)


@readout
def top_token(logits: Float[Array, "words"], at: At) -> Int[Array, ""]:
    """A readout of the likeliest token. Place it with `at_logits`."""
    return argmax(logits)
