"""TransformerLens, with its bridge's hooks. It stops before the head, which would run on every token."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens import patching
from transformer_lens.model_bridge.sources import build_bridge_from_module

from experiments.benchmarks.peer import Change, Pass, best_batch, on_device
from experiments.benchmarks.peer_transformers import Transformers
from experiments.benchmarks.timing import Plan
from experiments.benchmarks.workloads import Answer, Patching, Workload
from wmjax.settings import Precision

Tokens = Int[Tensor, "rides tokens"]
Effects = Float[Tensor, "layers heads"]  # summed over the rides


def _logit_difference(logits: Float[Tensor, "rides tokens vocabulary"]) -> Float[Tensor, "rides"]:
    return logits[:, -1, 0] - logits[:, -1, 1]


def _mean_effects(method: Callable[[Tokens, Tokens], Effects], batch: int, rides: Patching) -> Answer:
    batches = zip(on_device(rides.tokens).long().split(batch), on_device(rides.others).long().split(batch), strict=True)
    return Answer(values=torch.stack([method(*each) for each in batches]).sum(dim=0).cpu().numpy() / len(rides))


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
        seen: list[Tensor] = []
        hooks = [(f"blocks.{change.layer - 1}.hook_out", lambda h, hook: change.apply(h))] if change else []
        hooks += [(f"blocks.{layer - 1}.hook_out", lambda h, hook: seen.append(h)) for layer in read]
        caching = {"use_cache": False} if cache is None else {"past_key_values": cache}
        with self.bridge.hooks(fwd_hooks=hooks):
            h = self.bridge(tokens, stop_at_layer=self.shape.layers, **caching)
        return self.bridge.ln_final(h[:, -1:])[:, 0], seen

    def plan(self, workload: Workload, precision: Precision, seconds: float) -> Plan:
        if not isinstance(workload, Patching):
            return super().plan(workload, precision, seconds)
        self.dtype = getattr(torch, precision)
        self.load_model()  # anew: weights that were loaded in inference mode allow no backward pass
        self.dtype = None  # and the next workload loads its own, without what is changed here
        # The patching helper passes the model no options, so this is how to spare it a cache and the earlier logits.
        self.model.config.use_cache = False
        self.bridge.unembed.register_forward_pre_hook(lambda _, x: (x[0][:, -1:],))
        method = self._attribute if workload.first_order else self._patch

        def probe(batch: int) -> Callable[[], Any]:
            """A grid of patches is one pass over and over."""
            tokens = on_device(workload.tokens[:batch]).long()
            if workload.first_order:
                return lambda: method(tokens, tokens)
            return torch.inference_mode()(lambda: self.bridge(tokens))

        kept = 24 * self.shape.width * workload.tokens.shape[1] * (self.shape.layers if workload.first_order else 2)
        sizes = self._batch_sizes(4, len(workload), kept)
        _, batch = best_batch(probe, sizes, seconds, {})
        return Plan(f"batch {batch}", len(workload), functools.partial(_mean_effects, method, batch))

    @property
    def _heads(self) -> list[str]:
        return [f"blocks.{index}.attn.hook_z" for index in range(self.shape.layers)]

    @torch.no_grad()
    def _donated(self, others: Tokens) -> Any:
        return self.bridge.run_with_cache(others, names_filter=self._heads, stop_at_layer=self.shape.layers)[1]

    @torch.inference_mode()
    def _patch(self, tokens: Tokens, others: Tokens) -> Effects:
        found: Any = patching.get_act_patch_attn_head_out_all_pos(
            self.bridge, tokens, self._donated(others), _logit_difference, reduce="none", baseline=True
        )
        return found.effect().sum(dim=-1)

    def _attribute(self, tokens: Tokens, others: Tokens) -> Effects:
        """No weight needs a gradient, so the backward pass stops at the first block's heads."""
        donated, own = self._donated(others), list[Tensor]()

        def keep(z: Tensor, hook: Any) -> Tensor:
            own.append(z.requires_grad_())
            return z

        logits = self.bridge.run_with_hooks(tokens, fwd_hooks=[(name, keep) for name in self._heads])
        gradients = torch.autograd.grad(_logit_difference(logits).sum(), own)
        each = zip(self._heads, own, gradients, strict=True)
        return torch.stack([((donated[name] - z.detach()) * slope).sum(dim=(0, 1, 3)) for name, z, slope in each])
