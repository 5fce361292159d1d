"""Plain PyTorch, written for speed.

Its projections are fused, its cache is allocated once and read only up to the cursor, and a sweep reads each prefix
once, shares its keys and values among the cells, and resumes at the edited layer. On a CPU its matrix products use
oneDNN where that is faster than PyTorch's default, as it is by far in float32 on AMD processors.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from experiments.benchmarks.peer import DEVICE, Change, Pass, Peer, fastest

Heads = Float[Tensor, "rows heads tokens head_width"]
Function = Callable[[Tensor], Tensor]
_TYPICAL_ROWS = 256
_SMALL_PRODUCT = 2**20  # multiplications, below which a call to oneDNN costs more than it saves


@dataclasses.dataclass
class _Slots:
    keys: Heads
    values: Heads
    cursor: int = 0


@dataclasses.dataclass(frozen=True)
class _Cache:
    layers: list[_Slots]
    variant: str

    def update(self, k: Heads, v: Heads, layer: int) -> tuple[Heads, Heads]:
        slots = self.layers[layer]
        start, slots.cursor = slots.cursor, slots.cursor + k.shape[2]
        slots.keys[:, :, start : slots.cursor], slots.values[:, :, start : slots.cursor] = k, v
        return slots.keys[:, :, : slots.cursor], slots.values[:, :, : slots.cursor]


@dataclasses.dataclass(frozen=True)
class _Block:
    attn_norm: Function
    qkv: Function
    attn_out: Function
    mlp_norm: Function
    mlp_in: Function
    mlp_out: Function
    gated: bool = False

    def before_attention(self, h: Tensor) -> Tensor:
        return self.qkv(self.attn_norm(h))

    def after_attention(self, h: Tensor, mixed: Tensor) -> Tensor:
        h = self.attn_out(mixed).add_(h)
        hidden = self.mlp_in(self.mlp_norm(h))
        if self.gated:
            gate, up = hidden.chunk(2, dim=1)
            return self.mlp_out(functional.silu(gate).mul_(up)).add_(h)
        return self.mlp_out(functional.gelu(hidden, approximate="tanh")).add_(h)


def _compiled(half: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For any number of rows. The widths stay fixed, which gives the faster kernels."""
    fused = functools.cache(lambda: torch.compile(half, fullgraph=True))  # which takes seconds to import

    def call(block: _Block, *rows: Tensor) -> Tensor:
        for each in rows:
            torch._dynamo.maybe_mark_dynamic(each, 0)
        return fused()(block, *rows)

    return call


def _default_product(matrix: Float[Tensor, "outputs inputs"], bias: Tensor | None = None) -> Function:
    weight = matrix.T.contiguous().T
    return lambda x: functional.linear(x, weight, bias)


def _onednn_product(matrix: Float[Tensor, "outputs inputs"], bias: Tensor | None = None) -> Function:
    """With packed weights, by the operators that `torch.compile` emits for a frozen model."""
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), _TYPICAL_ROWS)
    fewest_rows = _SMALL_PRODUCT // matrix.numel()
    small = _default_product(matrix, bias) if fewest_rows > 8 else None

    def product(x: Tensor) -> Tensor:
        if small and x.shape[:-1].numel() < fewest_rows:
            return small(x)
        return torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")

    return product


def _faster_product(matrix: Float[Tensor, "outputs inputs"]) -> Callable[..., Function]:
    x = matrix.new_ones(_TYPICAL_ROWS, matrix.shape[1])
    onednn = DEVICE == "cpu" and torch.backends.mkldnn.is_available()
    if not onednn or (matrix.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return _default_product
    return min(_default_product, _onednn_product, key=lambda make: fastest(functools.partial(make(matrix), x), 0.2))


def _attend(cache: _Cache | None, layer: int, q: Heads, k: Heads, v: Heads) -> Heads:
    """Several tokens at once are always the first of their rides."""
    if cache is not None:
        k, v = cache.update(k, v, layer)
        if q.shape[2] == 1 and cache.variant == "batched products":
            return (q * q.shape[3] ** -0.5 @ k.mT).softmax(dim=3) @ v
    return functional.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1)


def _attend_to_prefix(prefix: _Slots, q: Heads, k: Heads, v: Heads) -> Heads:
    """The token axis holds the cells. Each sees the shared prefix, less its last token, and itself."""
    q = q * q.shape[3] ** -0.5
    scores = torch.cat([q @ prefix.keys[:, :, :-1].mT, (q * k).sum(dim=3, keepdim=True)], dim=3).softmax(dim=3)
    return (scores[..., :-1] @ prefix.values[:, :, :-1]).addcmul_(scores[..., -1:], v)


class HandWritten(Peer):
    variants = "SDPA", "batched products"
    halves: tuple[Callable[..., Tensor], ...] = _Block.before_attention, _Block.after_attention
    choose_product = staticmethod(_faster_product)

    def load_model(self) -> None:
        config = json.loads((self.folder / "config.json").read_text(encoding="utf-8"))
        stored = load_file(self.folder / "model.safetensors")  # mapped, and let go of once it is copied
        weights = {name: each.to(DEVICE, self.dtype, copy=True) for name, each in stored.items()}
        self.head = weights["lm_head.weight"]
        self.product = self.choose_product(self.head)
        self.unembed = self.product(self.head)
        (self._load_llama if self.shape.rotary else self._load_gpt2)(weights, config)

    def _load_gpt2(self, weights: dict[str, Tensor], config: dict[str, Any]) -> None:
        def norm(name: str) -> Function:
            scale, bias = weights[f"transformer.{name}.weight"], weights[f"transformer.{name}.bias"]
            return lambda h: functional.layer_norm(h, scale.shape, scale, bias, config["layer_norm_epsilon"])

        def dense(name: str) -> Function:
            return self.product(weights[f"transformer.{name}.weight"].T, weights[f"transformer.{name}.bias"])

        self.words, self.positions = weights["transformer.wte.weight"], weights["transformer.wpe.weight"]
        self.final_norm = norm("ln_f")
        self.blocks = [
            _Block(
                *(norm(f"h.{index}.ln_1"), dense(f"h.{index}.attn.c_attn"), dense(f"h.{index}.attn.c_proj")),
                *(norm(f"h.{index}.ln_2"), dense(f"h.{index}.mlp.c_fc"), dense(f"h.{index}.mlp.c_proj")),
            )
            for index in range(self.shape.layers)
        ]

    def _load_llama(self, weights: dict[str, Tensor], config: dict[str, Any]) -> None:
        def norm(name: str) -> Function:
            scale = weights[f"model.{name}.weight"]
            return lambda h: functional.rms_norm(h, scale.shape, scale, config["rms_norm_eps"])

        def dense(module: str, *parts: str) -> Function:
            return self.product(torch.cat([weights[f"model.{module}.{part}_proj.weight"] for part in parts]))

        def block(name: str) -> _Block:
            attention, mlp = f"{name}.self_attn", f"{name}.mlp"
            return _Block(
                *(norm(f"{name}.input_layernorm"), dense(attention, "q", "k", "v"), dense(attention, "o")),
                *(norm(f"{name}.post_attention_layernorm"), dense(mlp, "gate", "up"), dense(mlp, "down")),
                gated=True,
            )

        self.words, self.final_norm = weights["model.embed_tokens.weight"], norm("norm")
        self.blocks = [block(f"layers.{index}") for index in range(self.shape.layers)]
        half = self.shape.width // self.shape.heads // 2
        speeds = config["rope_parameters"]["rope_theta"] ** (-torch.arange(half) / half)
        angle = torch.arange(config["max_position_embeddings"])[:, None] * speeds
        self.cos = angle.cos().repeat(1, 2).to(DEVICE, self.dtype)
        self.sin = torch.cat([-angle.sin(), angle.sin()], dim=1).to(DEVICE, self.dtype)

    def logits(self, state: Float[Tensor, "*rows width"]) -> Float[Tensor, "*rows vocabulary"]:
        return self.unembed(state)

    def release(self) -> None:
        self._store = torch.empty(0)
        super().release()

    def new_cache(self, variant: str, rows: int, slots: int) -> _Cache:
        size = self.shape.layers, 2, rows, self.shape.heads, slots, self.shape.width // self.shape.heads
        if len(self._store) < math.prod(size):
            self._store = torch.empty(0)  # freed before its successor is made
            self._store = torch.zeros(math.prod(size), dtype=self.dtype, device=DEVICE)
        return _Cache([_Slots(keys, values) for keys, values in self._store[: math.prod(size)].view(size)], variant)

    def _run_block(self, index: int, h: Tensor, position: slice, attend: Callable[..., Heads]) -> Tensor:
        block, (rows, tokens, width) = self.blocks[index], h.shape
        h = h.reshape(-1, width)
        qkv = self.halves[0](block, h).view(rows, tokens, 3, self.shape.heads, -1).permute(2, 0, 3, 1, 4)
        qk = qkv[:2]
        if self.shape.rotary:
            qk = (qk * self.cos[position]).addcmul_(qk.roll(qk.shape[4] // 2, dims=4), self.sin[position])
        mixed = attend(*qk, qkv[2]).transpose(1, 2).reshape(-1, width)
        return self.halves[1](block, h, mixed).view(rows, tokens, width)

    def forward(
        self, tokens: Tensor, cache: Any = None, change: Change | None = None, read: Sequence[int] = ()
    ) -> Pass:
        start = 0 if cache is None else cache.layers[0].cursor
        position, h = slice(start, start + tokens.shape[1]), functional.embedding(tokens, self.words)
        if not self.shape.rotary:
            h += self.positions[position]
        seen = [h] if 0 in read else []
        for index in range(self.shape.layers):
            h = self._run_block(index, h, position, functools.partial(_attend, cache, index))
            if change and change.layer == index + 1:
                change.apply(h)
            if index + 1 in read:
                seen.append(h)
        return self.final_norm(h[:, -1]), seen

    def edited_states(
        self, tokens: Int[Tensor, "items tokens"], changes: Iterator[Change]
    ) -> Iterator[Float[Tensor, "items cells width"]]:
        cache, last = self.new_cache("SDPA", *tokens.shape), slice(tokens.shape[1] - 1, tokens.shape[1])
        residuals = self.forward(tokens, cache, read=range(self.shape.layers + 1))[1]
        for layer, vectors in changes:
            h = residuals[layer][:, last] + vectors
            for index in range(layer, self.shape.layers):
                h = self._run_block(index, h, last, functools.partial(_attend_to_prefix, cache.layers[index]))
            yield self.final_norm(h)


class Compiled(HandWritten):
    """`torch.compile` fuses all of a block but its attention, once for every layer and batch size."""

    halves = _compiled(_Block.before_attention), _compiled(_Block.after_attention)
    choose_product = staticmethod(lambda matrix: _default_product)  # packed weights cannot be a graph's inputs
