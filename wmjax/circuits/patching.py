"""How a metric at a ride's last state answers when one part of the model is replaced."""

import functools
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wmjax.circuits.findings import effects
from wmjax.circuits.parts import By, Parts, ablate
from wmjax.draws import Seed, generator_for
from wmjax.engine import Edit, Readout, activations, patch, per_ride, read
from wmjax.engine.passes import read_to_the_end
from wmjax.errors import InputError, require_among
from wmjax.model import Taxi
from wmjax.pytree import Pytree, take
from wmjax.report import Finding
from wmjax.rides import Rides
from wmjax.rides.state import require_true_last_state
from wmjax.run import Grid, sweep
from wmjax.run.trial import Trial

How = Literal["mean", "zero", "resample"]
_CPU_VALUES = 3 * 2**17  # in the residuals of a call; more spill a CPU's caches


class _Runs(Pytree):
    truth: Rides  # whose true states the metric is judged by
    edited: Rides
    donors: Rides | None = None  # whose activations are put in


class _Known(Pytree):
    """What all cells of a sweep share."""

    runs: _Runs
    residuals: Float[Array, "layers+1 rides tokens width"]
    donated: Float[Array, "rides tokens layers ..."] | None
    before: Float[Array, "rides"]


def ablation(
    taxi: Taxi,
    rides: Rides,
    metric: Readout,
    how: How = "mean",
    *,
    site: str = "z",
    by: By | None = None,
    seed: Seed = 0,
) -> Finding:
    """The change in `metric` when one part is set to its mean over the rides, to zero, or to another ride's."""
    require_among("how", how, get_args(How))
    parts, title = Parts.of(taxi, rides, site, by), f"{how.capitalize()} ablation"
    if how == "resample":
        runs = _with_donors(rides, seed)
        return effects(_each_part(taxi, runs, metric, parts), title, parts, metric, runs.truth)
    whole = ablate(taxi, site, rides if how == "mean" else None)
    return effects(_each_part(taxi, _Runs(rides, rides), metric, parts, whole), title, parts, metric, rides)


def patching(
    taxi: Taxi,
    rides: Rides,
    others: Rides,
    metric: Readout,
    *,
    site: str = "z",
    by: By | None = None,
    restore: bool = False,
    strength: float = 1.0,
) -> Finding:
    """The change in `metric` when one part of each ride's activations is that of its counterfactual in `others`.

    With `restore`, the counterfactual is run, and gets the ride's part. Either way the truth is that of `rides`.
    """
    parts, runs = Parts.of(taxi, rides, site, by), _matched(rides, others, restore)
    return effects(_each_part(taxi, runs, metric, parts, strength=strength), "Patching", parts, metric, rides)


def attribution(
    taxi: Taxi,
    rides: Rides,
    others: Rides,
    metric: Readout,
    *,
    site: str = "z",
    by: By | None = None,
    restore: bool = False,
) -> Finding:
    """`patching` to first order, for all parts in one pass forwards and one backwards."""
    parts, runs = Parts.of(taxi, rides, site, by), _matched(rides, others, restore)
    grid = _swept(functools.partial(_to_first_order, parts), taxi, runs, shared={"metric": metric}, at=[0.0])
    effect = np.moveaxis(grid["effect"][0], 0, -1).reshape(*map(len, parts.axes.values()), -1)
    values = {"effect": effect, "before": np.broadcast_to(grid["before"][0], effect.shape)}
    return effects(grid.replace(axes=parts.axes, values=values), "Attribution patching", parts, metric, rides)


def path_patching(
    taxi: Taxi, rides: Rides, others: Rides, metric: Readout, *, to: Readout | None = None, restore: bool = False
) -> Finding:
    """`patching` of each head, along only the paths that pass through no other head. They may pass through MLPs.

    The paths end at `to`, such as `wm.activations().at(5, "v").heads(2)`, from where the model runs freely; by default,
    at the metric.
    """
    parts, shared = Parts.of(taxi, rides, "z", "head"), {"metric": metric, "to": to}
    if to is not None:
        if not isinstance(to, Readout) or to.layers is None or to.function is not activations().function:
            raise InputError("to= names where the paths end, as in wm.activations().at(5, 'v').heads(2)")
        if to.site in ("z", "attn_out"):
            raise InputError(f"the heads' outputs are held fixed, so no path ends at {to.site}; use 'q', 'k' or 'v'")
    trial, prepare = functools.partial(_along_paths, parts), functools.partial(_with_own_heads, parts, metric)
    grid = _swept(trial, taxi, _matched(rides, others, restore), prepare=prepare, shared=shared, **parts.axes)
    return effects(grid, "Path patching", parts, metric, rides)


def _swept(trial: Trial, taxi: Taxi, runs: _Runs, **how: Any) -> Grid:
    """A row of these sweeps is a whole ride, where that of most is one token."""
    require_true_last_state(taxi.world, runs.truth)
    rows = max(1, _CPU_VALUES // (taxi.model.width * runs.edited.tokens.shape[1]))
    return sweep(trial, taxi, runs, rows=rows if jax.default_backend() == "cpu" else None, **how)


def _matched(rides: Rides, others: Rides, restore: bool) -> _Runs:
    if not isinstance(others, Rides) or len(rides) != len(others) or (rides.n_read != others.n_read).any():
        raise InputError("each ride needs a counterfactual of its own length, row by row; see counterfactuals()")
    rides, others = (each.resized(int(max(rides.length.max(), others.length.max()))) for each in (rides, others))
    return _Runs(rides, others, rides) if restore else _Runs(rides, rides, others)


def _with_donors(rides: Rides, seed: Seed) -> _Runs:
    """Each ride gets another that is at least as long. One that is longer than all others is left out."""
    if len(rides) < 2:
        raise InputError("resampling needs two rides or more")
    order = np.lexsort([generator_for(seed, "donors").random(len(rides)), rides.n_read])
    donors = rides[np.append(order[1:], order[-2])[np.argsort(order)]]
    return take(_Runs(rides, rides, donors), np.asarray(donors.n_read >= rides.n_read))


def _measured(taxi: Taxi, runs: _Runs, metric: Readout, edits: list[Edit], residuals: Array | None = None) -> Array:
    (values,) = read_to_the_end(taxi, runs.edited, [metric], edits=edits, residuals=residuals, judged_as=runs.truth)
    if getattr(values, "size", None) != len(runs.edited):
        raise InputError("a metric must give one number for a state, at one layer or at the logits")
    return values.reshape(-1).astype(float)


def _activations(taxi: Taxi, rides: Rides, parts: Parts) -> Float[Array, "rides tokens layers ..."]:
    return read(taxi, rides, [activations().at(parts.layers, parts.site)])[0]


def _prepared(parts: Parts, metric: Readout, taxi: Taxi, runs: _Runs) -> _Known:
    (by_token,) = read(taxi, runs.edited, [activations().at(range(taxi.n_layers + 1))])
    residuals = jnp.moveaxis(by_token, 2, 0)
    donated = None if runs.donors is None else _activations(taxi, runs.donors, parts)
    return _Known(runs, residuals, donated, _measured(taxi, runs, metric, [], residuals))


def _each_part(
    taxi: Taxi, runs: _Runs, metric: Readout, parts: Parts, whole: Edit | None = None, strength: float = 1.0
) -> Grid:
    """`whole` replaces the whole site; by default with the donors' activations."""

    def trial(
        taxi: Taxi, known: _Known, metric: Readout, whole: Edit | None, strength: Array, layer: Array, **part: Array
    ) -> dict[str, Array]:
        shares = jnp.tile(strength * jax.nn.one_hot(part.get(parts.by, 0), parts.n), (len(parts.layers), 1))
        edit = parts.partly(whole or patch(cache=known.donated, of=known.runs.donors), shares).at(layer, parts.site)
        return _effect(known, _measured(taxi, known.runs, metric, [edit], known.residuals))

    shared = {"metric": metric, "whole": whole, "strength": strength}
    return _swept(trial, taxi, runs, prepare=functools.partial(_prepared, parts, metric), shared=shared, **parts.axes)


def _effect(known: _Known, after: Float[Array, "rides"]) -> dict[str, Array]:
    return {"effect": after - known.before, "before": known.before}


def _to_first_order(parts: Parts, taxi: Taxi, runs: _Runs, metric: Readout, at: Array) -> dict[str, Array]:
    """Each ride has its own shares, so one gradient of the sum holds every ride's."""
    assert runs.donors is not None
    whole = patch(cache=_activations(taxi, runs.donors, parts), of=runs.donors).at(parts.layers, parts.site)

    def total(shares: Float[Array, "rides layers parts"]) -> tuple[Array, Array]:
        values = _measured(taxi, runs, metric, [parts.partly(whole, per_ride(shares))])
        return values.sum(), values

    effect, before = jax.grad(total, has_aux=True)(jnp.full((len(runs.edited), len(parts.layers), parts.n), at))
    return {"effect": effect, "before": before}


def _with_own_heads(parts: Parts, metric: Readout, taxi: Taxi, runs: _Runs) -> tuple[_Known, Array]:
    return _prepared(parts, metric, taxi, runs), _activations(taxi, runs.edited, parts)


def _along_paths(
    parts: Parts, taxi: Taxi, both: tuple[_Known, Array], metric: Readout, to: Readout | None, layer: Array, head: Array
) -> dict[str, Array]:
    known, own = both
    from_cache = functools.partial(patch, of=known.runs.edited)  # its counterfactuals are as long
    edits = [from_cache(cache=own).at(parts.layers, "z"), from_cache(cache=known.donated).at(layer, "z").heads(head)]
    if to is not None:
        (arrived,) = read(taxi, known.runs.edited, [activations().at(to.placed_layers(), to.site)], edits=edits)
        edits = [from_cache(cache=arrived).at(to.placed_layers(), to.site).replace(chosen_heads=to.chosen_heads)]
    return _effect(known, _measured(taxi, known.runs, metric, edits, known.residuals))
