"""The detour and compression tests by Vafa et al.'s method: transformers, one ride or one trial at a time."""

import itertools
from typing import Any

import numpy as np
import torch

from experiments.benchmarks.peer import on_device
from experiments.benchmarks.workloads import END, N_ACTIONS, NOTHING, Answer, Compression, Detours


@torch.inference_mode()
def detours(model: Any, rides: Detours) -> Answer:
    """With no cache: each step reads the whole ride again."""
    rng, actions = np.random.default_rng(0), np.full((len(rides), rides.max_moves + 1), NOTHING)
    for row, tokens in enumerate(rides.tokens.tolist()):
        node, goal = (token - N_ACTIONS for token in tokens)
        distance = rides.distances[rides.row_of_goal[goal]].astype(int)
        for depth in range(rides.max_moves + 1):
            logits = model(on_device([tokens]), use_cache=False, logits_to_keep=1).logits[0, -1].cpu().numpy()
            action, ahead = int(logits.argmax()), rides.next_node[node]
            allowed = (ahead != NOTHING) & (depth + 1 + distance[ahead] <= rides.deadline)
            if rng.random() < rides.probability and allowed.any() and node != goal:
                action = int(np.where(allowed, logits[:END], np.inf).argmin())
            if depth < rides.max_moves or action >= END:
                actions[row, depth] = action
            if action >= END or ahead[action] == NOTHING:
                break
            node = ahead[action]
            tokens.append(action)
    return Answer(actions)


@torch.inference_mode()
def compression(model: Any, trials: Compression) -> Answer:
    """`generate` draws a trial's continuations together or singly, and one forward scores what it drew."""
    actions, passed = np.full((len(trials), trials.samples, trials.max_moves + 1), NOTHING), np.ones(len(trials))
    copies = 1 if trials.greedy or trials.singly else trials.samples
    parts = [slice(None)] if trials.greedy else [slice(i, i + copies) for i in range(0, trials.samples, copies)]
    drawing = {} if trials.greedy else {"do_sample": True, "top_k": 0, "epsilon_cutoff": trials.epsilon}
    ending = {"eos_token_id": list(range(END, model.config.vocab_size)), "pad_token_id": END}
    for row, samples in itertools.product(range(len(trials)), parts):
        length, other_length = trials.length[row], trials.other_length[row]
        one, other = (
            on_device(route, torch.long).repeat(copies, 1)
            for route in (trials.tokens[row, :length], trials.others[row, :other_length])
        )
        whole = model.generate(
            one, attention_mask=torch.ones_like(one), max_length=trials.max_moves + 3, **drawing, **ending
        )
        suffixes, position = whole[:, length:], on_device(np.arange(length, whole.shape[1]))
        ends = (suffixes >= END).long()
        said = (ends.cumsum(dim=1) == ends) & ((position < trials.max_moves + 2) | (suffixes >= END))
        read = torch.cat([other, suffixes[:, :-1]], dim=1)
        chances = model(read, use_cache=False, logits_to_keep=suffixes.shape[1]).logits.softmax(dim=2)
        passed[row] *= bool((chances.gather(2, suffixes[..., None])[..., 0] > trials.epsilon)[said].all())
        actions[row, samples, : suffixes.shape[1]] = suffixes.masked_fill(~said, NOTHING).cpu().numpy()
    return Answer(actions.reshape(-1, actions.shape[2]), passed)
