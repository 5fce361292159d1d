"""transformers, with forward hooks and its default or static cache."""

import contextlib
from collections.abc import Sequence
from typing import Any

import transformers
from torch import Tensor

from experiments.benchmarks.peer import DEVICE, Change, Pass, Peer


class Transformers(Peer):
    variants = "default cache", "static cache"
    attention = "sdpa"

    def load_model(self) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder, dtype=self.dtype, attn_implementation=self.attention
        )
        self.model = model.to(DEVICE).eval().requires_grad_(False)
        self.head = self.model.lm_head.weight

    def new_cache(self, variant: str, rows: int, slots: int) -> Any:
        if variant == "static cache":
            return transformers.StaticCache(config=self.model.config, max_cache_len=slots)
        return transformers.DynamicCache(config=self.model.config)

    def forward(
        self, tokens: Tensor, cache: Any = None, change: Change | None = None, read: Sequence[int] = ()
    ) -> Pass:
        body, seen = self.model.base_model, list[Tensor]()
        blocks = body.layers if self.shape.rotary else body.h
        with contextlib.ExitStack() as hooks:
            if change:
                hooks.enter_context(blocks[change.layer - 1].register_forward_hook(lambda _, x, h: change.apply(h)))
            for layer in read:
                hooks.enter_context(blocks[layer - 1].register_forward_hook(lambda _, x, h: seen.append(h)))
            return body(tokens, past_key_values=cache, use_cache=cache is not None).last_hidden_state[:, -1], seen
