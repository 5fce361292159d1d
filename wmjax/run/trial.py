"""A sweep's trial before it runs: checked, traced and identified."""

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

from wmjax.engine import nan_watch
from wmjax.engine.fitted import require_fitted_for
from wmjax.engine.hooks import Hook, per_ride_values
from wmjax.engine.traced import Traced, digest, is_data, trace
from wmjax.errors import InputError, require_between
from wmjax.files import json_checksum
from wmjax.model import Taxi
from wmjax.pytree import instances
from wmjax.rides import Rides
from wmjax.run import store
from wmjax.run.axes import Axis
from wmjax.run.batches import shapes_of_rows
from wmjax.run.program import Program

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

    def _prepare(self, taxi: Taxi, items: Any) -> Any:
        return items if self.prepare is None else self.prepare(taxi, items)

    def _watched_prepare(self, taxi: Taxi, items: Any) -> tuple[Any, Any]:
        return nan_watch.watch(trace(self._prepare, taxi, items), taxi, items)

    def _trace(self, taxi: Taxi, batch: Any, settings: Settings, numbers: Settings | None = None) -> Traced:
        """Of one cell. `numbers` stand in for traced settings."""

        def one_cell(taxi: Taxi, batch: Any, settings: Settings) -> dict[str, Any]:
            return _checked(self.trial(taxi, batch, **settings | (numbers or {})))

        return trace(one_cell, taxi, batch, settings)

    def _cells(self, shared: tuple[Taxi, Settings], batch: tuple[Any, Settings]) -> tuple[dict[str, Any], Any]:
        """The results of several cells, and in which of them NaN arose."""

        def one_cell(cell: Settings) -> tuple[dict[str, Any], Any]:
            arguments = shared[0], batch[0], shared[1] | cell
            return nan_watch.watch(self._trace(*arguments), *arguments)

        return jax.vmap(one_cell, axis_size=None if batch[1] else 1)(batch[1])

    def _by_variant(self, make: Callable[[Settings], Any]) -> list[Any]:
        """Made once for all variants of one form."""
        forms = list(map(_form_of, self.variants))
        made = {form: make(variant) for form, variant in dict(zip(forms, self.variants, strict=True)).items()}
        return [made[form] for form in forms]

    def programs(self, n_devices: int, n_items: int, n_cells: int) -> tuple[Program | None, list[Program]]:
        """That of `prepare`, and the trial's for each variant."""
        items, cells = shapes_of_rows(self.items, n_devices, n_items), shapes_of_rows(self.mapped, n_devices, n_cells)
        prepare = None if self.prepare is None else Program.of(self._watched_prepare, self.taxi, items)
        batches = items if prepare is None else prepare.traced.result[0], cells
        trials = self._by_variant(lambda variant: Program.of(self._cells, (self.taxi, variant), batches))
        if any(x.shape[2:3] != (n_items,) for each in trials for x in each.traced.result[0].values()):
            raise InputError(_RETURN)
        return prepare, trials

    @functools.cached_property
    def _recognisable(self) -> Taxi:
        return self.taxi.recognisable()

    @functools.cached_property
    def _traced_prepare(self) -> Traced:
        """Of all the items at once, so that the engine's checks see the sweep as its caller does."""
        return trace(self._prepare, self._recognisable, shapes_of_rows(self.items, self.n_items))

    def _cell(self, variant: Settings) -> Settings:
        return variant | {name: values[0] for name, values in self.mapped.items()}

    @functools.cached_property
    def dry_run(self) -> Mapping[str, Any]:
        """The shapes of a batch's results.

        The trial is traced with each axis's lowest and highest value as plain numbers, so that a layer out of
        range raises here: under `vmap` it could not.
        """
        require_fitted_for(self._recognisable, (self.shared, self.looped))
        for hook in instances(Hook, (self.shared, self.looped)):
            if hook.layers is not None:
                hook.require_within(self.taxi.model)
        batch, cases = self._traced_prepare.result, {}
        for variant, extreme in itertools.product(self.variants, (np.min, np.max)):
            numbers = {name: value for name, value in variant.items() if np.isscalar(value)}
            numbers |= {name: extreme(values) for name, values in self.mapped.items()}
            cases[_form_of(variant), *numbers.values()] = self._cell(variant), numbers
        first, *others = (self._trace(self._recognisable, batch, *case).result for case in cases.values())
        if any(x.shape[:1] != (self.n_items,) for x in first.values()):
            raise InputError(_RETURN)
        if any(_forms(other) != _forms(first) for other in others):
            raise InputError("a sweep's trial must return the same names, shapes and types in every cell")
        return first

    @functools.cached_property
    def about_the_model(self) -> dict[str, Any]:
        return {"precision": self.taxi.precision, "edits": self.taxi.edit_records()}

    def settings(self, layout: store.Layout) -> dict[str, Any]:
        """All that decides the results. The trial is traced at one size, so that any batch size can go on."""
        prepare = self._traced_prepare
        traced = [prepare, *self._by_variant(lambda each: self._trace(self.taxi, prepare.result, self._cell(each)))]
        if any(each.code.facts.calls_python for each in traced):
            raise InputError("a trial that calls back into Python cannot be compared with a stored one; drop out=")
        return self.about_the_model | {
            "weights": self._recognisable.identity().model,
            "world": json_checksum([self.taxi.world.fingerprint(), digest(self.taxi.world)]),
            "items": digest(self.items),
            "axes": json_checksum([layout["axes"], digest(self.looped)]),
            "shared arrays": digest(self.shared),
            "trial": json_checksum([layout["results"], *map(functools.cache(_identity), traced)]),
        }


def _identity(traced: Traced) -> str:
    return traced.code.facts.sha256 + digest(traced.constants)


def _form_of(tree: Any) -> Hashable:
    """Equal for arguments that one program serves."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(jax.typeof(leaf) if is_data(leaf) else id(leaf) for leaf in leaves)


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
    for rides in instances(Rides, items):
        taxi.require_readable(rides)
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(items)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("every array in a sweep's items needs the same number of rows, and at least one")
    return lengths.pop()[0]
