"""Which rides share a row and a batch, so that little of it is padding."""

import numpy as np
from jaxtyping import Int

EMPTY = -1
Rows = Int[np.ndarray, "rows seats"]  # ride numbers


def singly(n: int) -> Rows:
    return np.arange(n)[:, None]


def in_twos(n_tokens: Int[np.ndarray, "rides"], width: int) -> Rows:
    """Each long ride, followed by the shortest one left if both fit in `width`."""
    order = np.argsort(n_tokens, kind="stable").tolist()
    lengths, shortest, twos = n_tokens.tolist(), 0, []
    while len(order) > shortest:
        long = order.pop()
        fits = len(order) > shortest and lengths[long] + lengths[order[shortest]] <= width
        twos.append((long, order[shortest] if fits else EMPTY))
        shortest += fits
    return np.array(twos)


def in_batches(rows: Rows, size: int) -> Int[np.ndarray, "batches seats"]:
    return np.pad(rows, ((0, -len(rows) % size), (0, 0)), constant_values=EMPTY).reshape(-1, size * rows.shape[1])
