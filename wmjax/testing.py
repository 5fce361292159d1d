"""Whether a model keeps the promises of `Model`. One that does not would give wrong figures, not errors."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from wmjax.draws import generator_for
from wmjax.engine.builtin_edits import add
from wmjax.engine.passes import branch, fork, read
from wmjax.engine.policies import Sample
from wmjax.engine.readouts import activations
from wmjax.engine.rollout import rollout
from wmjax.engine.sites import OPTIONAL
from wmjax.errors import InputError, require_between
from wmjax.model import Heads, Model, Residual, Site, Taxi
from wmjax.reductions import full_precision
from wmjax.rides import Rides, State, follow, vocabulary_size

_SIZES = {"n_layers": 0, "width": 1, "n_heads": 1, "context": 4, "vocabulary": 1}  # and the least of each
_METHODS = "prepare", "embed", "block", "unembed"
_TAPPED: tuple[Site, ...] = "attn_out", "mlp_out"
_RIDES, _TOKENS = 5, 12

Activations = Float[np.ndarray, "rides tokens layers width"]


def check_model(taxi: Taxi, *, tolerance: float = 1e-4) -> None:
    """Run the model on a few random rides, and raise `InputError` at the first promise that it breaks.

    `tolerance` is relative to the size of a layer's activations. A model that rounds to bfloat16 needs a wider one.
    """
    if not isinstance(taxi, Taxi):
        raise InputError(f"expected a Taxi, not {type(taxi).__name__}; make one with Taxi(model, world, longest_walk)")
    require_between("the tolerance", tolerance, 0, 1)
    taxi = taxi.with_precision("float32").unfenced()  # so that any moves make a ride
    with _blaming(taxi.card.name):
        _check_members(taxi)
        rides, others = _random_rides(taxi)
        state = follow(taxi.world, rides)
        for each in (state, jax.tree.map(lambda field: field[:, :1], state)):
            jax.eval_shape(functools.partial(_check_calls, taxi.world.end), taxi.model, each)
        whole = _activations(taxi, rides)
        for layer in np.flatnonzero(~np.isfinite(whole).all(axis=(0, 1, 3)))[:1]:
            raise InputError(f"{_part(layer)}: its output is not finite")
        _check_unembed(taxi.model, taxi.world.n_actions, whole[:, :, -1], tolerance)
        _check_taps(taxi, rides, whole)
        _check_isolation(taxi, rides, others, whole, tolerance)
        _check_cache(taxi, rides, whole, tolerance)


def _part(layer: int | np.integer) -> str:
    return f"layer {layer} ({'block' if layer else 'embed'})"


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


@contextlib.contextmanager
def _calling(place: str) -> Iterator[None]:
    """An exception of the model's own code stays attached as the cause."""
    with _blaming(place):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            raise InputError(f"raised {type(error).__name__}: {first_line}") from error


def _check_members(taxi: Taxi) -> None:
    model = taxi.model
    for path, leaf in jax.tree.leaves_with_path(model):
        if not path:
            raise InputError(f"{type(model).__name__} is not a pytree; subclass wmjax.model.Pytree")
        if not isinstance(leaf, jax.Array | np.ndarray | np.number | int | float):
            raise InputError(f"model{jax.tree_util.keystr(path)} is no array; declare the field with static()")
    for name in _METHODS:
        if not callable(getattr(model, name, None)):
            raise InputError(f"it has no method {name}")
    jax.eval_shape(_check_sizes, model)
    if model.width % model.n_heads:
        raise InputError(f"a width of {model.width} does not split into {model.n_heads} equal heads")
    if model.vocabulary < (needed := vocabulary_size(taxi.world)):
        raise InputError(f"its vocabulary is {model.vocabulary}, and this world needs {needed}")
    if model.context < taxi.longest_walk + 2:
        raise InputError(f"its context of {model.context} cannot hold a pair and {taxi.longest_walk} moves")


def _check_sizes(model: Model) -> None:
    """Traced, since a size that is an ordinary field stops being a number there."""
    for name, least in _SIZES.items():
        with _calling(name):
            size = getattr(model, name)
            if not isinstance(size, int) or size < least:
                raise InputError(f"must be a Python integer of at least {least}; declare a field with static()")


def _require_array(what: str, value: Any, shape: tuple[int, ...], exact_type: bool = True) -> None:
    if getattr(value, "shape", None) != shape:
        raise InputError(f"{what} has shape {getattr(value, 'shape', type(value).__name__)}, not {shape}")
    if exact_type and value.dtype != np.float32:
        raise InputError(f"{what} is {value.dtype}, not float32")


def _check_calls(first: int, model: Model, state: State) -> None:
    residual = (*state.token.shape, model.width)
    with _calling("prepare"):
        prepared = model.prepare(state.goal[:, 0])
        if not isinstance(prepared, type(model)):
            raise InputError(f"returned {type(prepared).__name__}, not the model")
    with _calling(_part(0)):
        _require_array("its output", h := prepared.embed(state), residual)
    for layer in range(1, model.n_layers + 1):
        with _calling(_part(layer)):
            _check_block(prepared, layer, h, state)
    with _calling("unembed"):  # on the unprepared model and on single vectors too, as the logit lens calls it
        for x in (h, h[0, 0]):
            _require_array("its output", model.unembed(x), (*x.shape[:-1], model.vocabulary))
            _require_array(f"its output for first={first}", model.unembed(x, first=first), (*x.shape[:-1], first))


def _check_block(model: Model, layer: int, h: Residual, state: State) -> None:
    calls = []

    def attend(q: Heads, k: Heads, v: Heads) -> Heads:
        calls.append("attend")
        for name, x in {"query": q, "key": k, "value": v}.items():
            heads = (*h.shape[:2], model.n_heads, model.width // model.n_heads)
            _require_array(f"the {name} given to attend", x, heads, exact_type=False)
        return v

    def tap(site: Site, write: Residual) -> Residual:
        calls.append(f"tap at {site}")
        if site not in (*_TAPPED, *OPTIONAL):
            raise InputError(f"tap got the site {site!r}; a block's sites are {', '.join((*_TAPPED, *OPTIONAL))}")
        shape = (*h.shape[:2], write.shape[-1]) if site == "mlp_hidden" else h.shape
        _require_array(f"what tap got at {site}", write, shape, exact_type=False)
        return write

    _require_array("its output", model.block(layer, h, state, attend, tap), h.shape)
    for call in ("attend", *(f"tap at {site}" for site in _TAPPED)):
        if calls.count(call) != 1:
            raise InputError(f"it calls {call} {calls.count(call)} times, not once")


def _random_rides(taxi: Taxi) -> list[Rides]:
    rng, n_tokens = generator_for(0, "conformance"), min(_TOKENS, taxi.model.context - 1)
    tokens = rng.integers(taxi.world.end, size=(2, _RIDES, n_tokens))
    tokens[..., :2] = taxi.world.first_node + rng.choice(np.flatnonzero(taxi.has_word), (2, _RIDES, 2))
    return [Rides.of(each, world=taxi.world) for each in tokens]


def _activations(taxi: Taxi, rides: Rides, nudged: tuple[int, Site] | None = None) -> Activations:
    """Every call has the same edits, so that all share one compilation."""
    layer, nudged_site = nudged or (1, None)
    vector = generator_for(0, "nudge").normal(size=taxi.model.width).astype(np.float32)
    edits = [add(vector=vector, strength=1e3 * (site == nudged_site)).at(layer, site) for site in _TAPPED]
    everything = activations().at(range(taxi.n_layers + 1))
    return np.asarray(read(taxi, rides, [everything], edits=edits if taxi.n_layers else [])[0])


def _differs(found: Any, expected: Float[np.ndarray, "*shape"], tolerance: float, axis: Any = None) -> np.ndarray:
    size = np.abs(expected) + np.abs(expected).mean(axis=axis, keepdims=True, dtype=float)
    return ~(np.abs(np.asarray(found) - expected) <= tolerance * size).all(axis=axis)


def _require_same(found: Any, expected: Activations, tolerance: float, cause: str) -> None:
    for layer in np.flatnonzero(_differs(found, expected, tolerance, axis=(0, 1, 3)))[:1]:
        raise InputError(f"{_part(layer)}: {cause}")


@functools.partial(jax.jit, static_argnames="first")
@full_precision()
def _logits(model: Model, h: Residual, first: int) -> tuple[Array, Array, Array]:
    return model.unembed(h), model.unembed(h, first=first), model.unembed(h[-1, -1])


def _check_unembed(model: Model, first: int, h: Float[np.ndarray, "rides tokens width"], tolerance: float) -> None:
    whole, actions, alone = jax.device_get(_logits(model, h, first))
    if np.isnan(whole).any():
        raise InputError("unembed: its output is NaN")
    if _differs(actions, whole[..., :first], tolerance):
        raise InputError(f"unembed: first={first} does not give the first {first} of all the logits")
    if _differs(alone[:first], whole[-1, -1, :first], tolerance):
        raise InputError("unembed: the logits of one vector depend on the other vectors given with it")


def _check_taps(taxi: Taxi, rides: Rides, whole: Activations) -> None:
    for layer in range(1, taxi.n_layers + 1):
        for site in _TAPPED:
            if np.array_equal(_activations(taxi, rides, (layer, site))[:, :, layer], whole[:, :, layer]):
                raise InputError(f"{_part(layer)}: it ignores what tap returns at {site}, so edits there do nothing")


def _check_isolation(taxi: Taxi, rides: Rides, others: Rides, whole: Activations, tolerance: float) -> None:
    """Rides come first, so that a leak between them is not taken for one in time."""
    tokens, n_tokens = np.asarray(rides.tokens), rides.tokens.shape[1]
    moved = Rides.joined([others[1:], rides[:1]])
    cause = "a ride's activations depend on the other rides of its batch, or on its row"
    _require_same(_activations(taxi, moved)[-1:], whole[:1], tolerance, cause)
    for kept in sorted({2, n_tokens // 2 + 1, n_tokens - 1}):
        changed = tokens.copy()
        changed[0, kept:] = (tokens[0, kept:] + 1) % taxi.world.end
        cause = "changing later tokens changed an earlier activation; tokens may meet only in attend"
        _require_same(_activations(taxi, rides.replace(tokens=changed))[:1, :kept], whole[:1, :kept], tolerance, cause)


def _check_cache(taxi: Taxi, rides: Rides, whole: Activations, tolerance: float) -> None:
    n_tokens, everything = rides.tokens.shape[1], [activations().at(range(taxi.n_layers + 1))]
    cause = "one token at a time ({}) differs from the whole ride; use state.position, and mix tokens only in attend"
    driven = rollout(taxi, rides, readouts=everything, policy=Sample(0.0), max_moves=n_tokens - 2)
    _require_same(np.asarray(driven.readouts[0])[:, :n_tokens], whole, tolerance, cause.format("drive"))

    depth = np.linspace(0, n_tokens - 2, len(rides)).astype(int)
    rerun = add(vector=np.zeros(taxi.model.width, np.float32)).at(0)  # or the branch would skip every block
    (last,) = branch(taxi, fork(taxi, rides.cut(depth)), everything, edits=[rerun])
    expected = whole[np.arange(len(rides)), depth + 1]
    _require_same(np.asarray(last)[:, None], expected[:, None], tolerance, cause.format("fork and branch"))
