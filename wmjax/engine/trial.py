"""A sweep's trial before it runs: checked, traced, measured and identified."""

import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wmjax.engine import batching, nan_watch, stored
from wmjax.engine.axes import Axis
from wmjax.engine.hooks import Hook, explaining_tracers, per_ride_values, require_fitted_for
from wmjax.engine.program import Program, digest, form_of, generation, trace
from wmjax.errors import InputError, require_between
from wmjax.files import json_checksum
from wmjax.model import Taxi
from wmjax.pytree import take
from wmjax.rides import Rides

_MOST_VARIANTS = 100_000
_RETURN = "a sweep's trial must return a dict of arrays with one row for each item"
Trial = Callable[..., Mapping[str, Any]]
Prepare = Callable[[Taxi, Any], Any]
Settings = dict[str, Any]


@dataclasses.dataclass(eq=False)
class BoundTrial:
    """The trial, with one model and its arguments. A *variant* is one combination of the axes looped over."""

    trial: Trial
    prepare: Prepare | None
    taxi: Taxi
    items: Any
    shared: Settings
    axes: Mapping[str, Axis]
    generation: Hashable

    def __post_init__(self) -> None:
        self.n_items = _count(self.taxi, self.items)
        self.n_cells = math.prod(len(axis.labels) for axis in self.axes.values())
        self.looped = {name: axis.values for name, axis in self.axes.items() if isinstance(axis.values, list)}
        # Cells of one layer run together, so that a branch skips the blocks before it.
        order = sorted((name for name in self.axes if name not in self.looped), key=lambda name: name != "layer")
        self.mapped = {name: self.axes[name].labels for name in order}
        require_between(
            "the combinations of named values", math.prod(map(len, self.looped.values())), 1, _MOST_VARIANTS
        )
        self.variants = [
            self.shared | dict(zip(self.looped, values, strict=True))
            for values in itertools.product(*self.looped.values())
        ]
        _require_parameters(self.trial, self.shared, self.axes)
        if per_ride_values((self.shared, self.looped)):
            raise InputError("a trial gets a batch of the items, so put an array among them, and per_ride in the trial")
        require_fitted_for(self.taxi, (self.shared, self.looped))
        for hook in jax.tree.leaves((self.shared, self.looped), is_leaf=lambda node: isinstance(node, Hook)):
            if isinstance(hook, Hook) and hook.layers is not None:
                hook.require_within(self.taxi.n_layers)

    def _trace_prepare(self, n_items: int) -> Program:
        with generation(self.generation):
            prepare = self.prepare or (lambda taxi, items: items)
            return trace(prepare, self.taxi, take(self.items, np.zeros(n_items, int)))

    def _trace_trial(self, batch: Any, variant: Settings, numbers: Settings | None = None) -> Program:
        """Of one cell: its results, and whether NaN arose. `numbers` stand in for traced values."""

        def one_cell(taxi: Taxi, batch: Any, variant: Settings, cell: list[Any]) -> tuple[dict[str, Any], Any]:
            settings = variant | dict(zip(self.mapped, cell, strict=True)) | (numbers or {})
            with nan_watch.watching() as flags:
                return _checked(self.trial(taxi, batch, **settings)), jnp.any(jnp.array([False, *flags]))

        with generation(self.generation), explaining_tracers():
            return trace(one_cell, self.taxi, batch, variant, [values[0] for values in self.mapped.values()])

    def programs(self, n_items: int) -> tuple[Program, list[Program]]:
        """That of `prepare`, and the trial's for each variant."""
        prepare, forms = self._trace_prepare(n_items), list(map(form_of, self.variants))
        examples = dict(zip(forms, self.variants, strict=True))
        programs = {form: self._trace_trial(prepare.result, variant) for form, variant in examples.items()}
        return prepare, [programs[form] for form in forms]

    @functools.cached_property
    def dry_run(self) -> tuple[Mapping[str, Any], int]:
        """The shapes of a batch's results, and the bytes of work for one item in one cell.

        The trial is traced with each axis's lowest and highest value as plain numbers, so that a layer out of
        range raises here: under `vmap` it could not.
        """
        batch, cases = self._trace_prepare(2).result, {}
        for variant, extreme in itertools.product(self.variants, (np.min, np.max)):
            numbers = {name: value for name, value in variant.items() if np.isscalar(value)}
            numbers |= {name: extreme(values) for name, values in self.mapped.items()}
            cases[form_of(variant), *numbers.values()] = variant, numbers
        programs = [self._trace_trial(batch, *case) for case in cases.values()]
        first, *others = (each.result[0] for each in programs)
        if any(x.shape[:1] != (2,) for x in first.values()):
            raise InputError(_RETURN)
        if any(_forms(other) != _forms(first) for other in others):
            raise InputError("a sweep's trial must return the same names, shapes and types in every cell")
        largest = max(each.facts.largest_step for each in programs)
        return first, batching.token_bytes(self.taxi) + batching.n_bytes(batch) // 2 + largest

    def settings(self, layout: stored.Layout) -> dict[str, str]:
        """All that decides the results. The trial is traced at one size, so that any batch size can go on."""
        prepare, trials = self.programs(2)
        if any(each.facts.calls_python for each in (prepare, *trials)):
            raise InputError("a trial that calls back into Python cannot be compared with a stored one; drop out=")
        return {
            "weights": digest(self.taxi.model),
            "precision": self.taxi.precision,
            "world": json_checksum([self.taxi.world.fingerprint(), digest(self.taxi.world)]),
            "items": digest(self.items),
            "axes": json_checksum([layout["axes"], digest(self.looped)]),
            "shared arrays": digest(self.shared),
            "trial": json_checksum([layout["results"], *(each.facts.sha256 for each in (prepare, *trials))]),
        }


def _checked(result: Any) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not result or not all(hasattr(x, "dtype") for x in result.values()):
        raise InputError(_RETURN)
    return {name: x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x for name, x in result.items()}  # for NumPy


def _forms(result: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (x.shape, x.dtype) for name, x in result.items()}


def _require_parameters(trial: Trial, shared: Settings, axes: Mapping[str, Axis]) -> None:
    for name in shared.keys() & axes.keys():
        raise InputError(f"{name} is both an axis and shared")
    try:
        inspect.signature(trial).bind(None, None, **shared, **axes)
    except TypeError as error:
        raise InputError(f"the trial must take the taxi, the items, and each axis and shared value: {error}") from None


def _count(taxi: Taxi, items: Any) -> int:
    for part in jax.tree.leaves(items, is_leaf=lambda node: isinstance(node, Rides)):
        if isinstance(part, Rides):
            taxi.require_readable(part)
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(items)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("every array in a sweep's items needs the same number of rows, and at least one")
    return lengths.pop()[0]
