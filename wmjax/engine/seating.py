"""Which rides share a batch, so that little of it is padding. Each function gives ride numbers, a row a batch."""

import numpy as np
from jaxtyping import Int

from wmjax.errors import require_between

EMPTY = -1
Seats = Int[np.ndarray, "batches seats"]


def _in_batches(groups: Int[np.ndarray, "groups members"], size: int) -> Seats:
    require_between("the batch size", size, 1, 2**24)
    return np.pad(groups, ((0, -len(groups) % size), (0, 0)), constant_values=EMPTY).reshape(-1, size * groups.shape[1])


def in_order(n: int, size: int) -> Seats:
    return _in_batches(np.arange(n)[:, None], size)


def in_twos(n_tokens: Int[np.ndarray, "rides"], width: int, size: int) -> Seats:
    """Each long ride, followed by the shortest one left if both fit in `width`. A batch has `size` such twos."""
    order = np.argsort(n_tokens, kind="stable").tolist()
    lengths, shortest, twos = n_tokens.tolist(), 0, []
    while len(order) > shortest:
        long = order.pop()
        fits = len(order) > shortest and lengths[long] + lengths[order[shortest]] <= width
        twos.append((long, order[shortest] if fits else EMPTY))
        shortest += fits
    return _in_batches(np.array(twos), size)
