"""The upstream recipe: transformers' GPT-2, AdamW at a constant rate, and padded batches of 48 rides.

It is spared two costs that it has upstream: dropout, and predicting the goal.
"""

import itertools
import time
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

from experiments.benchmarks.peer import DEVICE
from experiments.benchmarks.workloads import N_ACTIONS, TrainingTask

_BATCH = 48
_MEASUREMENTS = 10


def _model(task: TrainingTask) -> Any:
    """As wide as ours, with the depth that comes closest to our number of parameters."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=task.vocabulary,
        n_positions=task.tokens.shape[1],
        n_embd=task.width,
        n_head=task.heads,
        n_layer=max(1, round((task.parameters - task.vocabulary * task.width) / (12 * task.width**2))),
        activation_function="gelu_pytorch_tanh",
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        use_cache=False,
    )
    model: Any = transformers.GPT2LMHeadModel(config)
    return model.to(DEVICE)


def _predictions(model: Any, tokens: np.ndarray, length: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    """The logits before each move and `end`, and where those are. Padding is on the right, so it needs no mask."""
    position = np.arange(tokens.shape[1])
    counted = (position >= 1) & (position < length[:, None] - 1)
    read = length.max() - 1
    return model(torch.tensor(tokens[:, :read], device=DEVICE)).logits[torch.tensor(counted[:, :read])], counted


@torch.no_grad()
def _kl(model: Any, task: TrainingTask) -> float:
    logits, counted = _predictions(model, task.held_out_tokens, task.held_out_length)
    ideal, own = task.ideal[counted], logits.log_softmax(dim=1)[:, :N_ACTIONS].cpu().numpy()
    return float(np.sum(np.exp(ideal) * (ideal - own), axis=1).mean())


def curve(task: TrainingTask, rate: float, seconds: float) -> pd.DataFrame:
    """The clock stops while the KL is measured."""
    model, rows, spent = _model(task), list[dict[str, Any]](), 0.0
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)
    about = {"setting": f"AdamW at {rate:g}", "parameters": model.num_parameters()}
    for first in itertools.cycle(range(0, len(task.tokens), _BATCH)):
        began, tokens = time.perf_counter(), task.tokens[first : first + _BATCH]
        logits, counted = _predictions(model, tokens, task.length[first : first + _BATCH])
        targets = torch.tensor(np.roll(tokens, -1, axis=1)[counted], device=DEVICE, dtype=torch.long)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, targets).backward()
        optimizer.step()
        spent += time.perf_counter() - began
        if spent >= seconds * (len(rows) + 1) / _MEASUREMENTS:
            rows.append(about | {"seconds": spent, "kl": _kl(model, task)})
        if len(rows) == _MEASUREMENTS:
            break
    return pd.DataFrame(rows)
