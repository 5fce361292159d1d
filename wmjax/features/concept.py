"""A fitted probe for a label of the user's: it reads, steers, ablates and scores itself, each with its controls."""

import dataclasses
import enum
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int

from wmjax.draws import generator_for
from wmjax.engine import At, Edit, Readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Layer
from wmjax.engine.hooks import PerRide
from wmjax.engine.readouts import Label
from wmjax.errors import InputError
from wmjax.features import probe_file
from wmjax.features.decoder import Decoder
from wmjax.features.kinds import KINDS, Class, Number
from wmjax.features.labels import Labelled, Labeller, OfStates, Shuffle
from wmjax.features.means import with_norm_of
from wmjax.intervals import ratio_interval
from wmjax.model import Taxi
from wmjax.pytree import Pytree, is_traced, static, take
from wmjax.rides import Rides
from wmjax.run import replay


class Control(enum.IntEnum):
    """Numbers, so that `control=Control` is an axis of a sweep."""

    NONE = 0
    SHUFFLED = 1
    RANDOM = 2


Choice = int | Int[Array, ""] | PerRide


class Arm(Pytree):
    """The probe or one of its controls. Everything acts on h − centre."""

    weights: Float[np.ndarray, "*stack width outputs"]
    bias: Float[np.ndarray, "*stack outputs"]
    mean: Float[np.ndarray, "*stack outputs"]  # of the labels' codes
    patterns: Float[np.ndarray, "*stack outputs width"]  # (code − mean) @ patterns is typical of that label
    basis: Float[np.ndarray, "*stack rank width"]  # orthonormal, then zero past the true rank
    duals: Float[np.ndarray, "*stack rank width"]  # they give the coordinates in `basis`


class Probe(Decoder):
    """Made by `wmjax.features.probe`. Indexed by layer, from 0."""

    kind: Number
    centre: Float[np.ndarray, "layers width"]
    arms: Arm  # stacked by layer, then by `Control`
    shuffle: Shuffle
    labeller: Labeller = static(default=Labeller())

    def read(self, control: Choice = Control.NONE) -> Readout:
        """The label that the activation suggests; at every layer, unless placed."""
        return self._hook(Readout, _read, control=_checked(control)).at(self.layers)

    def class_scores(self, layer: Layer, h: Vector) -> Float[Array, "classes"]:
        if not isinstance(self.kind, Class):
            raise InputError(f"a probe of kind {self.kind.name!r} has no classes to decode; use read()")
        arm, v = _arm(self, h, layer, Control.NONE.value)
        return v @ arm.weights + arm.bias

    @property
    def own_label(self) -> Label:
        raise InputError("a probe's own label is NumPy code; give decodes() one written with jax.numpy, or use score()")

    def steer(
        self, value: ArrayLike | PerRide, strength: float | Array | PerRide = 1.0, control: Choice = Control.NONE
    ) -> Edit:
        """Replace what the activation holds of the label by what is typical of `value`, from the goal token on.

        A control makes its own edit, scaled at each state to the norm of the real one.
        """
        return self._edit(self._target(value), strength, control)

    def ablate(self, strength: float | Array | PerRide = 1.0, control: Choice = Control.NONE) -> Edit:
        """Remove all that covaries with the label, so that no linear function of the activation predicts it."""
        return self._edit(None, strength, control)

    def component(self, layer: Layer, h: Vector) -> Vector:
        """What `ablate` removes from h, for edits of your own."""
        return _held(*_arm(self, h, layer, Control.NONE.value))

    def _edit(self, value: Any, strength: Any, control: Choice) -> Edit:
        return self._hook(Edit, _move, value=value, strength=strength, control=_checked(control))

    def _target(self, value: Any) -> Any:
        if isinstance(value, PerRide):
            return PerRide(self._targets(value.values))
        return self._targets((jnp if is_traced(value) else np).asarray(value)[None])[0]

    def _targets(self, values: Any) -> Float[Array | np.ndarray, "n columns"]:
        if values.shape[1:] != self.kind.shape:
            raise InputError(f"the value has shape {values.shape[1:]}, but the label has {self.kind.shape}")
        if isinstance(values, jax.core.Tracer):
            return values.reshape(len(values), -1).astype(float)  # type: ignore[attr-defined]
        rows, shares = self.kind.rows("the value", np.asarray(values)), self.arms.mean
        if isinstance(self.kind, Class):
            seen = np.flatnonzero(shares[-1, 0]) if isinstance(shares, np.ndarray) else np.arange(shares.shape[-1])
            for unseen in np.setdiff1d(rows, seen)[:1]:
                raise InputError(f"class {unseen:g} never occurred in the rides that the probe was fitted on")
        return rows

    def score(self, taxi: Taxi, rides: Rides) -> pd.DataFrame:
        """One row a layer, beside the shuffled control on its own labels. `n` counts the rides."""
        self.require_for(taxi)
        rng = generator_for(0, "probe score")

        def by_ride(part: Labelled) -> tuple[Float[np.ndarray, "rides layers 2 2"], Int[np.ndarray, "rides"]]:
            if part.shape != self.kind.shape:
                raise InputError(f"the label has shape {part.shape}, but the probe was fitted to {self.kind.shape}")
            truths = np.stack([self.kind.code(each) for each in (part.labels, self.shuffle.of(part, rng))], axis=1)
            scorer = self._hook(Readout, _score, truths=part.by_token(truths)).at(self.layers)
            (scores,), scored = replay(taxi, part.rides, [scorer]), part.kept.any(axis=1)
            sums = scores.sum(axis=1, dtype=float, where=part.kept[..., None, None, None])
            return sums[scored], part.rides.pair[scored]

        parts = self.labeller.parts(taxi, rides, type(self.kind))
        sums, pairs = map(np.concatenate, zip(*map(by_ride, parts), strict=True))
        real, control = (
            pd.DataFrame(ratio_interval(hits, tries, pairs, share=self.kind.is_share) for hits, tries in by_layer)
            for by_layer in sums.transpose(2, 1, 3, 0)
        )
        about = pd.DataFrame({"layer": self.layers, "measure": self.kind.measure})
        control = control.drop(columns="n").add_prefix("control_")
        return pd.concat([about, real.assign(control=f"shuffled {self.shuffle.over}"), control], axis=1)

    def save(self, path: Path | str) -> None:
        """One safetensors file, with the controls. The label is code, and is not stored."""
        own = {"centre": self.centre, "shuffled": self.shuffle.table}
        arrays = own | {"label_centre": self.kind.centre, "label_scale": self.kind.scale} | vars(self.arms)
        header = {"kind": self.kind.name, "shape": self.kind.shape, "shuffle": self.shuffle.over}
        probe_file.write(Path(path), header, arrays, self.source)


def load_probe(path: Path | str, taxi: Taxi, *, label: OfStates | None = None, where: OfStates | None = None) -> Probe:
    """A saved probe, for the model and the map that it was fitted on. Only `score` needs `label` and `where`."""
    header, arrays, source = probe_file.read(Path(path), taxi)
    kind = KINDS[header["kind"]](arrays["label_centre"], arrays["label_scale"], tuple(header["shape"]))
    arms = Arm(*(arrays[field.name] for field in dataclasses.fields(Arm)))  # type: ignore[arg-type]
    shuffle = Shuffle(arrays["shuffled"], header["shuffle"])
    loaded = Probe(kind, arrays["centre"], arms, shuffle, Labeller(label, where), source=source)
    loaded.require_for(taxi, f"{path}: the probe")
    return loaded


def _checked(control: Choice) -> Any:
    values = control.values if isinstance(control, PerRide) else control
    if isinstance(values, jax.core.Tracer):
        return control
    for wrong in np.ravel(values)[~np.isin(np.ravel(values), list(Control)) | (np.ravel(values).dtype.kind != "i")][:1]:
        raise InputError(f"control must be the integer 0 (none), 1 (shuffled) or 2 (random), not {wrong}")
    return int(control) if isinstance(control, Control) else control


def _arm(probe: Probe, h: Vector, layer: Layer, control: Any) -> tuple[Arm, Vector]:
    """With the centred activation. A traced control that is out of range cannot raise, and gives NaN."""
    valid, row = (control >= 0) & (control < len(Control)), probe.row(layer)
    return take(probe.arms, (row, control)), jnp.where(valid, h - probe.centre[row], jnp.nan)


def _held(arm: Arm, v: Vector) -> Vector:
    return jnp.asarray(arm.duals) @ v @ arm.basis


def _read(h: Vector, at: At, *, fitted: Probe, control: int) -> Array:
    arm, v = _arm(fitted, h, at.layer, control)
    return fitted.kind.decode(v @ arm.weights + arm.bias)


def _score(h: Vector, at: At, *, fitted: Probe, truths: Float[Array, "tokens 2 codes"]) -> Float[Array, "2 2"]:
    def ratio(control: int) -> tuple[Any, Any]:
        arm, v = _arm(fitted, h, at.layer, control)
        return fitted.kind.score(v @ arm.weights + arm.bias, truths[at.state.position, control], jnp.asarray(arm.mean))

    return jnp.array([ratio(0), ratio(1)], float)


def _move(h: Vector, at: At, *, fitted: Probe, value: Array | None, strength: float, control: int) -> Vector:
    def change(which: Any) -> Vector:
        arm, v = _arm(fitted, h, at.layer, which)
        held = _held(arm, v)
        if value is None:
            return -held
        code = fitted.kind.code(value, len(arm.mean))
        known = code @ fitted.arms.mean[-1, 0] > 0 if isinstance(fitted.kind, Class) else True
        return jnp.where(known, (code - arm.mean) @ arm.patterns, jnp.nan) - held

    real = change(0)
    return h + strength * jnp.where(control == 0, real, with_norm_of(real, change(control))) * (at.state.depth >= 0)
