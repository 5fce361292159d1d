"""The transformers side: `generate` for rides and forward hooks for edits, each at its best setting."""

import functools
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import wmjax as wm
from experiments.benchmarks import workloads
from experiments.benchmarks.workloads import MOVES_PER_RIDE, N_ACTIONS, N_MOVES, N_NODES, STRENGTHS, Shape, Timing

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@torch.no_grad()
def _random_model(layers: int, width: int, heads: int, ids: list[str], folder: Path) -> Any:
    """Random weights, but for one dimension that makes every draw a move. Its `vocab.json` goes in `folder`."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=N_ACTIONS + len(ids),
        n_layer=layers,
        n_embd=width,
        n_head=heads,
        bos_token_id=None,
        eos_token_id=None,
    )
    model: Any = transformers.GPT2LMHeadModel(config)
    model.transformer.wte.weight[:, 0] = 0.1 * (torch.arange(config.vocab_size) < N_MOVES)
    model.transformer.ln_f.weight[0], model.transformer.ln_f.bias[0] = 0, 400
    words = ["N", "NE", "E", "SE", "S", "SW", "W", "NW", "end", *ids]
    (folder / "vocab.json").write_text(json.dumps({word: token for token, word in enumerate(words)}))
    return model


def save_random_model(shape: Shape, folder: Path) -> None:
    ids = [f"{node:04}" for node in range(N_NODES)]
    _random_model(shape.layers, shape.width, shape.heads, ids, folder).save_pretrained(folder)


def save_random_checkpoint(world: Path, folder: Path, layers: int, width: int, heads: int) -> None:
    """In Lightning's layout, with AdamW's two moments."""
    model = _random_model(layers, width, heads, list(wm.load_world(world).ids), folder)
    moments = [{name: torch.empty_like(each) for name in ("exp_avg", "exp_avg_sq")} for each in model.parameters()]
    content = {
        "state_dict": torch.nn.ModuleDict({"model": model}).state_dict(),
        "optimizer_states": [{"state": dict(enumerate(moments))}],
        "hyper_parameters": {"n_head": heads},
    }
    torch.save(content, folder / "model.ckpt")


def _load(folder: Path) -> Any:
    model: Any = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32)
    return model.to(DEVICE).eval()


@torch.inference_mode()
def rides(folder: Path, shape: Shape, repeats: int) -> Timing:
    model, prompts = _load(folder), torch.tensor(workloads.pairs(shape.rides), device=DEVICE)

    def generate(prompts: torch.Tensor, cache: str | None, batch: int, sample: bool = True) -> np.ndarray:
        options = {"do_sample": True, "top_k": 0} if sample else {"do_sample": False}
        parts = [
            model.generate(
                part,
                attention_mask=torch.ones_like(part),
                max_new_tokens=MOVES_PER_RIDE,
                cache_implementation=cache,
                **options,
            )
            for part in prompts.split(batch)
        ]
        return torch.cat(parts).cpu().numpy()

    def seconds_per_ride(setting: tuple[str | None, int]) -> float:
        return workloads.seconds_for(functools.partial(generate, prompts[: setting[1]], *setting)) / setting[1]

    greedy = generate(prompts[: workloads.GREEDY_RIDES], None, shape.rides, sample=False)
    cache, batch = min(
        itertools.product((None, "static"), (shape.rides // 4, shape.rides // 2, shape.rides)), key=seconds_per_ride
    )
    seconds = workloads.median_seconds(lambda: generate(prompts, cache, batch), repeats)
    return Timing(f"{cache or 'default'} cache, batch {batch}", np.nan, seconds, greedy)


@torch.inference_mode()
def teleports(folder: Path, shape: Shape, repeats: int) -> Timing:
    model = _load(folder)
    tokens, source, target, features = (torch.tensor(each, device=DEVICE) for each in workloads.teleports(shape))
    action_rows = model.lm_head.weight[:N_ACTIONS]  # the rest of the head is not needed, so it is not charged for

    def top_actions(layer: int, changes: torch.Tensor, prompts: torch.Tensor) -> torch.Tensor:
        def hook(module: Any, inputs: Any, output: Any) -> None:
            (output[0] if isinstance(output, tuple) else output)[:, -1] += changes

        with model.transformer.h[layer - 1].register_forward_hook(hook):
            return (model.transformer(prompts, use_cache=False).last_hidden_state[:, -1] @ action_rows.T).argmax(dim=1)

    def one_layer(layer: int, batch: int) -> torch.Tensor:
        cells = itertools.product(STRENGTHS, STRENGTHS)
        changes = torch.cat([alpha * features[layer, target] - beta * features[layer, source] for alpha, beta in cells])
        parts = zip(changes.split(batch), tokens.repeat(len(STRENGTHS) ** 2, 1).split(batch), strict=True)
        return torch.cat([top_actions(layer, *part) for part in parts]).cpu()

    answers = []
    batch = min((128, 256, 1024, 4096), key=lambda batch: workloads.seconds_for(lambda: one_layer(1, batch)))
    seconds = workloads.median_seconds(
        lambda: answers.append(torch.cat([one_layer(layer + 1, batch) for layer in range(shape.layers)])), repeats
    )
    return Timing(f"forward hooks, batch {batch}", np.nan, seconds, answers[0].numpy())
