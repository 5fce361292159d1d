"""Small random models. Every axis has its own size, and biases and norm scales are random."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import wmjax as wm

ROOT = Path(__file__).parent.parent
LAYERS, WIDTH, HEADS, MLP_WIDTH, CONTEXT = 3, 20, 2, 28, 24
MAX_MOVES = 11


def random_taxi(world, form, seed=0, context=CONTEXT):
    """It nearly always says a move, and its world is unfenced, so that its rides are long."""
    arch = wm.Architecture(form, 9 + world.n_nodes, LAYERS, WIDTH, HEADS, MLP_WIDTH, context)
    rng = np.random.default_rng(seed)
    params = jax.tree.map(
        lambda x: (np.asarray(x) + 0.2 * rng.normal(size=x.shape)).astype(np.float32),
        wm.Transformer.random(arch).params,
    )
    params["embedding"]["tokens"][:, 0] += 8
    params["head"]["tokens"][:8, 0] += 2
    return wm.Taxi(wm.Transformer(params, arch), world.unfenced(), longest_walk=9)


def ragged_prompts(taxi, n=7):
    walks = taxi.walks(n)
    return walks.cut(np.arange(n) % 5)


def rows(rides):
    return [
        list(tokens[:length]) for tokens, length in zip(np.asarray(rides.tokens).tolist(), rides.length, strict=True)
    ]


def python(*arguments, devices=None):
    """Run Python in a new process at the repository's root, and give its standard output."""
    environment = os.environ | ({} if devices is None else {"JAX_NUM_CPU_DEVICES": str(devices)})
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def blocks(page, language, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    text = text if section is None else text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


def random_automaton(n_states, n_moves, share, seed=0):
    """Its first move runs through all states. Each other is legal with chance `share`, and at least at one state."""
    rng = np.random.default_rng(seed)
    legal = (rng.random((n_states, n_moves)) < share) | (rng.integers(n_states, size=n_moves) == np.c_[:n_states])
    table = np.where(legal, rng.integers(n_states, size=legal.shape), -1)
    table[:, 0] = np.roll(np.arange(n_states), -1)
    return wm.automaton(table)
