"""nnsight, with one local trace a forward pass."""

from collections.abc import Sequence
from typing import Any

import nnsight
from torch import Tensor

from experiments.benchmarks.peer import Change, Pass
from experiments.benchmarks.peer_transformers import Transformers


class NNsight(Transformers):
    def load_model(self) -> None:
        super().load_model()
        self.body = nnsight.NNsight(self.model.base_model)

    def forward(
        self, tokens: Tensor, cache: Any = None, change: Change | None = None, read: Sequence[int] = ()
    ) -> Pass:
        body, blocks, seen = self.body, self.blocks_of(self.body), list[Tensor]()
        with body.trace(tokens, past_key_values=cache, use_cache=cache is not None):
            if change:  # a trace must name modules in the order that they run, and every edit is before its readout
                change.apply(blocks[change.layer - 1].output)
            for layer in read:
                seen.append(blocks[layer - 1].output if layer else blocks[0].input)
            state = nnsight.save(body.output.last_hidden_state[:, -1])
        return state, seen


load = NNsight
