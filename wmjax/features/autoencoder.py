"""A top-k sparse autoencoder (Gao et al., 2024) that reads its latents and splices into driving."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float

from wmjax.draws import Seed, generator_for
from wmjax.engine import At, Edit, Readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted, Source
from wmjax.errors import InputError, require_between
from wmjax.features import probe_file
from wmjax.features.descent import beside_control, descend, require_budget
from wmjax.features.latent_scores import examined
from wmjax.features.linear import Linear
from wmjax.features.means import unit
from wmjax.features.streaming import one_layer, stream
from wmjax.model import Taxi
from wmjax.pytree import Pytree, static
from wmjax.reductions import full_precision
from wmjax.rides import Rides

_KIND = "sparse autoencoder"
_SHUFFLED_VALUES, _FEWEST_SHUFFLED = 2**25, 4096
_DEAD_AFTER = 20  # times as many states as a latent would wait if all fired equally often
_ONE_REVIVED_IN = 256  # latents, at most, in a step
_REVIVING_UNTIL = 0.8  # of the steps, so that the last to start again can settle

States = Float[np.ndarray, "states width"]
Latents = Float[Array, "*states latents"]


class Autoencoder(Fitted):
    """Of one layer and site. It writes h − centre as at most `k` unit directions, the rows of `decoder.weights`."""

    centre: Float[np.ndarray, "width"]
    encoder: Linear
    decoder: Linear
    k: int = static()

    @classmethod
    def fit(
        cls,
        taxi: Taxi,
        rides: Rides,
        layer: int,
        site: str = "resid_post",
        *,
        latents: int | None = None,
        k: int = 8,
        steps: int = 2000,
        batch_size: int = 256,
        learning_rate: float = 0.04,
        seed: Seed = 0,
    ) -> "Autoencoder":
        """On the states after a move. By default it has 8 latents a dimension, and at least 2 an intersection."""
        source, rng = one_layer(taxi, layer, site), generator_for(seed, "autoencoder batches")
        latents = max(8 * source.width, 2 * taxi.world.n_nodes) if latents is None else latents
        require_between("latents", latents, 1, 2**24)
        require_between("k", k, 1, latents)
        require_budget(steps, batch_size, learning_rate)
        taxi.require_readable(rides)
        size = min(max(steps * batch_size, _FEWEST_SHUFFLED), _SHUFFLED_VALUES // source.width)
        centre, scale, pools = _measured(_pools(taxi, rides, source, size, rng))
        batches = ((batch - centre) / scale for pool in pools for batch in _shuffled(pool, batch_size, rng))
        start = cls._random(np.zeros_like(centre), latents, k, source, seed)
        learner = descend(
            "Training the autoencoder",
            _Learner.loss,
            _Learner(start.encoder, start.decoder, np.zeros(latents, np.float32), k),
            batches,
            steps=steps,
            direction=optax.scale_by_adam(),
            rate=learning_rate / source.width**0.5,
            mend=_Learner.mended,
        )
        encoder, decoder = (each.replace(bias=each.bias * scale) for each in (learner.encoder, learner.decoder))
        return cls(centre, encoder, decoder, k, source=source)

    @classmethod
    def _random(cls, centre: np.ndarray, latents: int, k: int, source: Source, seed: Seed) -> "Autoencoder":
        rows = np.asarray(unit(generator_for(seed, "autoencoder").normal(size=(latents, source.width))), np.float32)
        encoder, decoder = (Linear(each, np.zeros(each.shape[1], np.float32)) for each in (rows.T, rows))
        return cls(centre, encoder, decoder, k, source=source)

    def untrained(self, seed: Seed = 0) -> "Autoencoder":
        """The control: random directions around the same centre, as at the start of training."""
        return self._random(self.centre, len(self.decoder.weights), self.k, self.source, seed)

    @full_precision()
    def encode(self, h: Float[Array | np.ndarray, "*states width"]) -> Latents:
        """From activations, (…, width), to latents, (…, latents)."""
        if h.shape[-1:] != self.centre.shape:
            raise InputError(f"encode takes vectors of {len(self.centre)}, with heads side by side, not {h.shape}")
        return _strongest(self.encoder(h - self.centre), self.k)

    @full_precision()
    def decode(self, latents: Latents) -> Float[Array, "*states width"]:
        """From latents back to activations."""
        return jnp.asarray(self.centre + self.decoder(latents))

    def read(self) -> Readout:
        """Every latent; all but `k` are zero."""
        return self._hook(Readout, _read).at(self.layers)

    def splice(self, gains: Any = 1.0, *, keep_error: bool = False) -> Edit:
        """Replace the activation by its reconstruction, from the first move on.

        `gains` multiplies the latents, with one number for all or one for each. With `keep_error`, what the
        autoencoder misses stays, so that only the gains change anything.
        """
        return self._hook(Edit, _splice, gains=gains, error=float(keep_error)).at(self.layers)

    def match(self, taxi: Taxi, choice_rides: Rides, report_rides: Rides) -> pd.DataFrame:
        """One row for each intersection that both sets visit: its latent, as chosen on one and scored on the other."""
        return examined(taxi, choice_rides, report_rides, [self])[0].matches

    def score(self, taxi: Taxi, choice_rides: Rides, report_rides: Rides) -> pd.DataFrame:
        """One row a measure, beside an untrained autoencoder."""
        real, control = examined(taxi, choice_rides, report_rides, [self, self.untrained()])
        return beside_control(real.scores, "untrained", control.scores)

    def save(self, path: Path | str) -> None:
        """One safetensors file."""
        halves = {"encoder": self.encoder, "decoder": self.decoder}
        arrays = {f"{half}_{name}": array for half, linear in halves.items() for name, array in vars(linear).items()}
        probe_file.write(Path(path), {"kind": _KIND, "k": self.k}, arrays | {"centre": self.centre[None]}, self.source)

    @classmethod
    def load(cls, path: Path | str, taxi: Taxi) -> "Autoencoder":
        """For the model and the map that it was fitted on."""
        header, arrays, source = probe_file.read(Path(path), taxi)
        if header["kind"] != _KIND:
            raise InputError(f"{path}: holds a probe, not an autoencoder; use load_probe")
        encoder, decoder = (Linear(arrays[f"{x}_weights"], arrays[f"{x}_bias"]) for x in ("encoder", "decoder"))
        loaded = cls(arrays["centre"][0], encoder, decoder, header["k"], source=source)
        loaded.require_for(taxi, f"{path}: the autoencoder")
        return loaded


class _Learner(Pytree):
    """In training, on states that are centred and of a typical norm of 1."""

    encoder: Linear
    decoder: Linear
    idle: Float[np.ndarray, "latents"]  # the states since each last fired; it has no gradient
    k: int = static()

    def loss(self, batch: Float[Array, "states width"]) -> tuple[Array, tuple[Array, Array, Array]]:
        latents = _strongest(self.encoder(batch), self.k)
        # Through `unit`, the gradient has no part that would only lengthen a direction.
        error = batch - latents @ unit(self.decoder.weights) - self.decoder.bias
        return jnp.square(error).sum(axis=1).mean(), (batch, error, latents)

    def mended(self, notes: tuple[Array, Array, Array], share_done: Array) -> "_Learner":
        """The latents that have been dead longest start again, each at a state whose reconstruction falls short.

        There it just displaces the weakest latent. A stronger start would kill others, and those yet more.
        """
        states, error, latents = notes[0] - self.decoder.bias, *notes[1:]
        idle = jnp.where(latents.any(axis=0), 0, self.idle + len(states))
        few = min(len(states), -(-len(idle) // _ONE_REVIVED_IN))
        waited, which = jax.lax.top_k(idle, few)
        shortfall, worst = jax.lax.top_k((error * unit(states)).sum(axis=1), few)
        dead = (waited > _DEAD_AFTER * len(idle) / self.k) & (shortfall > 0) & (share_done < _REVIVING_UNTIL)
        aim, weakest = unit(states[worst]), jax.lax.top_k(latents[worst], self.k)[0][:, -1]
        reader = aim * ((weakest + shortfall / self.k) / (aim * states[worst]).sum(axis=1))[:, None]

        def anew(rows: Any, values: Any) -> Array:
            return jnp.asarray(rows).at[jnp.where(dead, which, len(idle))].set(values, mode="drop")

        encoder = Linear(anew(self.encoder.weights.T, reader).T, anew(self.encoder.bias, -reader @ self.decoder.bias))
        decoder = self.decoder.replace(weights=anew(unit(self.decoder.weights), aim))
        return self.replace(encoder=encoder, decoder=decoder, idle=anew(idle, 0))


def _strongest(drive: Any, k: int) -> Latents:
    """Dense, since the gradient of a gather is a scatter, which a GPU adds up in any order. NaN stays."""
    bar = jax.lax.top_k(jax.lax.stop_gradient(drive), k)[0].min(axis=-1, keepdims=True)
    return jnp.where((drive < bar) | (drive <= 0), 0, drive)


def _read(h: Vector, at: At, *, fitted: Autoencoder) -> Latents:
    return fitted.encode(h)


def _splice(h: Vector, at: At, *, fitted: Autoencoder, gains: Any, error: float) -> Vector:
    latents, gains = fitted.encode(h), jnp.asarray(gains)
    if gains.shape not in ((), latents.shape):
        raise InputError(f"gains has shape {gains.shape}; give one number, or one for each of {len(latents):,} latents")
    spliced = fitted.decode(latents * (gains - error)) + error * (h - fitted.decode(0 * latents))
    return jnp.where(at.state.depth >= 1, spliced, h)


def _pools(taxi: Taxi, rides: Rides, source: Source, size: int, rng: np.random.Generator) -> Iterator[States]:
    """Pass after pass over the rides, each in a new order. Rides that fit one pool are read only once."""
    (layer,), site = source.place.layers, source.place.site
    while True:
        n_pools, shuffled = 0, rides[rng.permutation(len(rides))]
        for _, pool in stream(taxi, shuffled, layer, site, batch_size=size):
            n_pools += 1
            yield pool
        if not n_pools:
            raise InputError("there is no state to fit: no ride makes a legal move")
        if n_pools == 1:
            yield from itertools.repeat(pool)


def _measured(pools: Iterator[States]) -> tuple[Float[np.ndarray, "width"], np.float32, Iterator[States]]:
    """The first pool's mean, and its states' typical distance from that; then all the pools again."""
    first = next(pools)
    if not np.ptp(first, axis=0).any():
        raise InputError("the activation is the same at every state, so there is nothing to fit")
    centre, variance = first.mean(axis=0, dtype=float).astype(np.float32), first.var(axis=0, dtype=float).sum()
    return centre, np.float32(variance**0.5), itertools.chain(iter([first]), pools)


def _shuffled(pool: States, size: int, rng: np.random.Generator) -> Iterator[States]:
    return (pool[rows] for rows in np.resize(rng.permutation(len(pool)), (-(-len(pool) // size), size)))
