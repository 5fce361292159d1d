"""Progress on standard error. Bars appear only in a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import rich.progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def track(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    if not console.is_terminal or total < 4:
        return iter(items)
    return iter(rich.progress.track(items, title, total, console=console, transient=True))
