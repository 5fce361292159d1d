"""A GPT-2 checkpoint with random weights, in Lightning's layout and with AdamW's two moments."""

from pathlib import Path

import torch

import wmjax as wm
from experiments.benchmarks import weights

_CONTEXT = 1024


def save(world: Path, folder: Path, layers: int, width: int, heads: int) -> None:
    ids = wm.load_world(world).ids
    tensors = weights.random_gpt2(layers, width, len(ids), _CONTEXT)
    state = {f"model.{name}": torch.from_numpy(each) for name, each in tensors.items()}
    moments = [{name: torch.empty_like(each) for name in ("exp_avg", "exp_avg_sq")} for each in state.values()]
    content = {
        "state_dict": state,
        "optimizer_states": [{"state": dict(enumerate(moments))}],
        "hyper_parameters": {"n_head": heads},
    }
    torch.save(content, folder / "model.ckpt")
    weights.save_vocabulary(ids, folder)
