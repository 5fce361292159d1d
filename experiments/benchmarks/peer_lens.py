"""TransformerLens, with its bridge's hooks. It stops before the head, which would run on every token."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformer_lens.model_bridge.sources import build_bridge_from_module

from experiments.benchmarks.peer import Change, Pass
from experiments.benchmarks.peer_transformers import Transformers


class Lens(Transformers):
    attention = "eager"  # as its own loader sets: the bridge computes attention itself, and needs the explicit mask

    def load_model(self) -> None:
        super().load_model()
        config = self.model.config
        self.bridge = build_bridge_from_module(self.model, config.architectures[0], hf_config=config, dtype=self.dtype)
        self.bridge.eval()

    def forward(
        self, tokens: Tensor, cache: Any = None, change: Change | None = None, read: Sequence[int] = ()
    ) -> Pass:
        def point(layer: int) -> str:
            return f"blocks.{layer - 1}.hook_out" if layer else "blocks.0.hook_in"

        seen: list[Tensor] = []
        hooks = [(point(change.layer), lambda h, hook: change.apply(h))] if change else []
        hooks += [(point(layer), lambda h, hook: seen.append(h)) for layer in read]
        caching = {"use_cache": False} if cache is None else {"past_key_values": cache}
        with self.bridge.hooks(fwd_hooks=hooks):
            h = self.bridge(tokens, stop_at_layer=self.shape.layers, **caching)
        return self.bridge.ln_final(h[:, -1:])[:, 0], seen


load = Lens
