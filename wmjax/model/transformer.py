"""One decoder-only transformer in two forms: GPT-2, and rotary positions with RMSNorm and SwiGLU."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from wmjax.draws import Seed, key_for
from wmjax.errors import InputError, require_among, require_between
from wmjax.model.attention import attend_causally
from wmjax.model.interface import Attend, Heads, Residual, Tap
from wmjax.pytree import Pytree, require_shape, static, take
from wmjax.reductions import full_precision, rows_of
from wmjax.rides import IMPOSSIBLE, State
from wmjax.settings import Precision

Form = Literal["gpt2", "rotary"]
Params = dict[str, Any]

ROTARY_BASE = 10_000.0
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {  # by their names in transformers
    "gelu_new": functools.partial(nn.gelu, approximate=True),
    "gelu": functools.partial(nn.gelu, approximate=False),
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "relu": nn.relu,
    "relu2": lambda x: nn.relu(x) ** 2,
    "relu6": nn.relu6,
    "leaky_relu": nn.leaky_relu,
    "silu": nn.silu,
    "hardswish": nn.hard_swish,
    "mish": jax.nn.mish,
    "sigmoid": nn.sigmoid,
    "tanh": nn.tanh,
    "linear": lambda x: x,
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The shape of a `Transformer`.

    Attributes:
        form: "gpt2", or "rotary" for rotary positions, RMSNorm and SwiGLU.
        vocabulary: At least the world's actions, which are 9 on a street map, and its intersections.
        context: The most tokens that it can read.
        tied_head: Whether the output matrix is the embedding.
        absent_tokens: Intersections that an imported model has no word for.
        activation: That of the MLP, in the form "gpt2".
    """

    form: Form
    vocabulary: int
    n_layers: int
    width: int
    n_heads: int
    mlp_width: int
    context: int
    tied_head: bool = False
    norm_epsilon: float = 1e-5
    absent_tokens: tuple[int, ...] = ()
    activation: str = "gelu_new"

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> Self:
        """As JSON gives them back."""
        typed: dict[str, Any] = fields | {"absent_tokens": tuple(fields["absent_tokens"])}
        return cls(**typed)

    def __post_init__(self) -> None:
        require_between("the number of layers", self.n_layers, 1, 256)
        require_between("the width", self.width, 2, 16_384)
        require_between("the number of heads", self.n_heads, 1, self.width)
        if self.form not in ("gpt2", "rotary"):
            raise InputError(f"unknown form {self.form!r}; the forms are 'gpt2' and 'rotary'")
        require_among("the activation", self.activation, ACTIVATIONS)
        if self.form == "rotary" and self.activation != Architecture.activation:
            raise InputError(f"the rotary form always has SwiGLU, so its activation cannot be {self.activation!r}")
        if self.width % (self.n_heads * (2 if self.form == "rotary" else 1)):
            raise InputError(
                f"a width of {self.width} does not split into {self.n_heads} equal heads"
                + (" of even width" if self.form == "rotary" else "")
            )


def _norm(arch: Architecture, name: str | None) -> nn.Module:
    if arch.form == "gpt2":
        return nn.LayerNorm(epsilon=arch.norm_epsilon, use_fast_variance=False, name=name)
    return nn.RMSNorm(epsilon=arch.norm_epsilon, name=name)


def _rotated(q: Heads, k: Heads, position: Int[Array, "rides tokens"], context: int) -> list[Heads]:
    """Rotary positions, pairing the two halves of each head."""
    half = q.shape[-1] // 2
    angle = np.arange(context)[:, None] * ROTARY_BASE ** (-np.arange(half) / half)
    cos, sin = np.cos(angle), np.sin(angle)
    table = jnp.asarray(np.moveaxis(np.array([[cos, sin], [-sin, cos]]), 2, 0), jnp.float32)
    # With the two turns laid out beforehand, what is left is a plain product, which XLA vectorises.
    turns = jax.lax.optimization_barrier([table[:, which, None][position] for which in (0, 1)])

    def rotate(x: Heads) -> Heads:
        first, second = jnp.split(x.reshape(*x.shape[:-1], 2, half), 2, axis=-2)
        return (first * turns[0] + second * turns[1]).reshape(x.shape)

    return [rotate(q), rotate(k)]


def _turned_dot(x: Float[Array, "rows inputs"], matrix: Array, dimensions: Any, **options: Any) -> Array:
    """`x @ matrix` for a matrix of `Transformer.for_few_rows`. The barriers stop XLA from turning the product back."""
    turned, apart = matrix.reshape(matrix.shape[::-1]), jax.lax.optimization_barrier
    return apart(jax.lax.dot_general(turned, apart(x.T), dimensions, **options)).T


class Embedding(nn.Module):
    arch: Architecture

    @nn.compact
    def __call__(self, token: Int[Array, "rides tokens"], position: Int[Array, "rides tokens"]) -> Residual:
        arch = self.arch
        init = nn.initializers.normal(0.02 if arch.tied_head else 1.0)
        h = rows_of(self.param("tokens", init, (arch.vocabulary, arch.width)), token)
        if arch.form == "gpt2":
            h += rows_of(self.param("positions", init, (arch.context, arch.width)), position)
        return h


class Block(nn.Module):
    """The parts of a block, which lie between the places where the engine steps in."""

    arch: Architecture
    precision: Precision = "float32"
    turned: bool = False

    def setup(self) -> None:
        arch, gpt2 = self.arch, self.arch.form == "gpt2"
        # A CPU multiplies bfloat16 three times as fast when the result is float32.
        result = jnp.float32 if jax.default_backend() == "cpu" else None
        dot = functools.partial(_turned_dot if self.turned else jax.lax.dot_general, preferred_element_type=result)

        def dense(width: int, gain: float = 1.0) -> nn.Dense:
            init = nn.initializers.variance_scaling(gain, "fan_in", "normal")
            return nn.Dense(width, use_bias=gpt2, dtype=self.precision, kernel_init=init, dot_general=dot)

        write_gain = 1 / (2 * arch.n_layers)  # keeps the initial residual's size independent of depth
        self.attn_norm, self.mlp_norm = _norm(arch, None), _norm(arch, None)
        self.qkv, self.attn_out = dense(3 * arch.width), dense(arch.width, write_gain)
        self.mlp_in, self.mlp_out = dense(arch.mlp_width * (1 if gpt2 else 2)), dense(arch.width, write_gain)

    def heads(self, h: Residual, position: Int[Array, "rides tokens"]) -> list[Heads]:
        qkv = _by_token(self.qkv, self.attn_norm(h))
        q, k, v = (x.reshape(*h.shape[:-1], self.arch.n_heads, -1) for x in jnp.split(qkv, 3, axis=-1))
        if self.arch.form == "rotary":
            q, k = _rotated(q, k, position, self.arch.context)
        return [x.astype(self.precision) for x in (q, k, v)]

    def attention_write(self, mixed: Heads) -> Residual:
        return _by_token(self.attn_out, mixed.reshape(*mixed.shape[:-2], -1)).astype(jnp.float32)

    def neurons(self, h: Residual) -> Float[Array, "rides tokens neurons"]:
        hidden = _by_token(self.mlp_in, self.mlp_norm(h))
        if self.arch.form == "gpt2":
            return ACTIVATIONS[self.arch.activation](hidden)
        gate, up = jnp.split(hidden, 2, axis=-1)
        return nn.silu(gate) * up

    def mlp_write(self, hidden: Float[Array, "rides tokens neurons"]) -> Residual:
        return _by_token(self.mlp_out, hidden).astype(jnp.float32)

    def every_part(self, h: Residual, position: Int[Array, "rides tokens"]) -> tuple[Residual, Residual]:
        """For `init`, which makes only the weights that are used."""
        return self.attention_write(self.heads(h, position)[0]), self.mlp_write(self.neurons(h))


def _by_token(layer: nn.Dense, x: Array) -> Array:
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)  # one large matrix product


@functools.partial(jax.jit, static_argnums=(0, 1))  # traced once, not once a layer
def _part(block: Block, method: Callable[..., Any], params: Params, *inputs: Array) -> Any:
    return block.apply({"params": params}, *inputs, method=method)


class Head(nn.Module):
    arch: Architecture

    @nn.compact
    def __call__(
        self, h: Float[Array, "*shape width"], embedding: Float[Array, "vocabulary width"], first: int | None = None
    ) -> Float[Array, "*shape words"]:
        arch = self.arch
        table = embedding if arch.tied_head else self.param("tokens", nn.initializers.normal(0.02), embedding.shape)
        logits = _norm(arch, "norm")(h) @ table[:first].T
        if arch.absent_tokens:
            absent = jnp.zeros(arch.vocabulary, bool).at[jnp.array(arch.absent_tokens)].set(True)
            logits = jnp.where(absent[:first], IMPOSSIBLE, logits)
        return logits


class Transformer(Pytree):
    """The built-in `Model`. `model(tokens)` is pure, and gives logits shaped (rides, tokens, vocabulary).

    Attributes:
        params: The weights, as nested dicts.
        arch: Its `Architecture`.
        precision: That of the blocks' products. The residual stays float32.

    >>> taxi.model(rides.tokens).shape
    (8, 4, 430)
    """

    params: Params
    arch: Architecture = static()
    precision: Precision = static(default="float32")
    turned: bool = static(default=False, repr=False)

    @classmethod
    def random(cls, arch: Architecture, seed: Seed = 0) -> "Transformer":
        """An untrained one."""
        return cls(initial_params(arch, seed), arch)

    n_layers = property(lambda self: self.arch.n_layers)
    width = property(lambda self: self.arch.width)
    n_heads = property(lambda self: self.arch.n_heads)
    context = property(lambda self: self.arch.context)
    vocabulary = property(lambda self: self.arch.vocabulary)

    def __call__(self, tokens: Int[ArrayLike, "*rides tokens"]) -> Float[Array, "*rides tokens vocabulary"]:
        """The logits after each token of one ride, or of a batch. `wmjax.read` also edits and reads inside."""
        tokens = jnp.asarray(tokens)
        require_shape("the table of tokens", jnp.atleast_2d(tokens), (None, None))
        if not jnp.issubdtype(tokens.dtype, jnp.integer):
            raise InputError(f"tokens must be whole numbers, not {tokens.dtype}")
        require_between("the number of tokens", tokens.shape[-1], 1, self.context)
        if not isinstance(tokens, jax.core.Tracer):
            for token in (tokens.min(), tokens.max()):
                require_between("a token", int(token), 0, self.vocabulary - 1)
        return self._logits(jnp.atleast_2d(tokens)).reshape(*tokens.shape, -1)

    @jax.jit
    @full_precision()
    def _logits(self, tokens: Int[Array, "rides tokens"]) -> Float[Array, "rides tokens vocabulary"]:
        positions = jnp.indices(tokens.shape)[1]
        return self.unembed(self.last_residual(tokens, positions, attend_causally))

    def last_residual(
        self,
        token: Int[Array, "rides tokens"],
        position: Int[Array, "rides tokens"],
        attention: Callable[[Heads, Heads, Heads, Array], Heads],
        recompute: bool = False,
    ) -> Residual:
        """With no edits. If `recompute`, a gradient keeps only each block's input, and runs the block again."""
        unread = jnp.zeros_like(token)  # a transformer reads only tokens and positions
        state = State(token, position, *[unread] * 6)

        def block(layer: int, h: Residual) -> Residual:
            return self.block(layer, h, state, lambda q, k, v: attention(q, k, v, position), lambda site, x: x)

        h = self.embed(state)
        for layer in range(1, self.n_layers + 1):
            h = (jax.checkpoint(block, static_argnums=0) if recompute else block)(layer, h)
        return h

    def prepare(self, goals: Int[ArrayLike, "rides"]) -> Self:
        """Rounds the matrices once, and not at every token."""
        return self._with_matrices(lambda matrix: matrix.astype(self.precision))

    @jax.jit  # traced once, not at every call
    def for_few_rows(self) -> Self:
        """A CPU copies the right side of each product, which is much of the work when the left has few rows.

        So the matrices are transposed, within their shapes, to stand on the left.
        """
        return self._with_matrices(lambda matrix: matrix.T.reshape(matrix.shape)).replace(turned=True)

    def _with_matrices(self, change: Callable[[Array], Array]) -> Self:
        def changed(path: tuple[Any, ...], weight: Array) -> Array:
            return change(weight) if path[-1].key == "kernel" else weight

        return self.replace(params=jax.tree.map_with_path(changed, self.params))

    def embed(self, state: State) -> Residual:
        return self._apply(Embedding(self.arch), "embedding", state.token, state.position)

    def block(self, layer: int, h: Residual, state: State, attend: Attend, tap: Tap) -> Residual:
        """Serves training, replay, prefill and decoding alike: they differ only in `attend` and `tap`."""
        block, params = Block(self.arch, self.precision, self.turned), self.params[f"block_{layer}"]

        def part(method: Callable[..., Any], weights: str, *inputs: Array) -> Any:
            """It gets only its own weights, or its derivative would have zeros for the others."""
            return _part(block, method, {name: params[name] for name in weights.split()}, *inputs)

        mixed = attend(*part(Block.heads, "attn_norm qkv", h, state.position))
        h = tap("resid_mid", h + tap("attn_out", part(Block.attention_write, "attn_out", mixed)))
        hidden = tap("mlp_hidden", part(Block.neurons, "mlp_norm mlp_in", h))
        return h + tap("mlp_out", part(Block.mlp_write, "mlp_out", hidden))

    def unembed(self, h: Float[Array, "*shape width"], first: int | None = None) -> Float[Array, "*shape words"]:
        return self._apply(Head(self.arch), "head", h, self.params["embedding"]["tokens"], first)

    def unembed_as(self, h: Float[Array, "width"], part: Float[Array, "width"], first: int | None = None) -> Array:
        """`unembed` of a part of `h`, with the final norm's scale held at that of `h`. It is affine in the part."""
        norm = self.params["head"]["norm"]
        h, part = (x - x.mean() if self.arch.form == "gpt2" else x for x in (h, part))
        normed = part / jnp.sqrt(jnp.square(h).mean() + self.arch.norm_epsilon) * norm["scale"] + norm.get("bias", 0)
        return self.head_rows[:first] @ normed

    def final_norm(self, h: Residual) -> Any:
        return _norm(self.arch, None).apply({"params": self.params["head"]["norm"]}, h)

    @property
    def head_rows(self) -> Float[Array, "vocabulary width"]:
        return self.params["embedding" if self.arch.tied_head else "head"]["tokens"]

    def _apply(self, module: Any, name: str, *inputs: Any) -> Array:
        return module.apply({"params": self.params[name]}, *inputs)


@functools.partial(jax.jit, static_argnames="arch")
def initial_params(arch: Architecture, seed: Seed) -> Params:
    token, h = jnp.zeros((1, 1), jnp.int32), jnp.zeros((1, 1, arch.width))
    embedding_key, blocks_key, head_key = jax.random.split(key_for(seed, "weights"), 3)

    def block(key: Array) -> Params:
        return Block(arch).init(key, h, token, method=Block.every_part)["params"]

    blocks = jax.vmap(block)(jax.random.split(blocks_key, arch.n_layers))  # compiles once, however deep
    embedding = Embedding(arch).init(embedding_key, token, token)["params"]
    return {
        "embedding": embedding,
        **{f"block_{index + 1}": take(blocks, index) for index in range(arch.n_layers)},
        "head": Head(arch).init(head_key, h, embedding["tokens"])["params"],
    }


def move_to_device(params: Params) -> None:
    """As float32. In place and one array at a time, so that a large model is never held twice."""
    for name, each in params.items():
        if isinstance(each, dict):
            move_to_device(each)
        else:
            params[name] = jax.device_put(each.astype(jnp.float32, copy=False)).block_until_ready()
