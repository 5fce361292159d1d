"""Progress on standard error. Bars appear only in a terminal."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def track[Item](items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    if not console.is_terminal or total < 4:
        return iter(items)
    return iter(rich.progress.track(items, title, total, console=console, transient=True))


@contextmanager
def share_done(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields the function that sets the bar to a share, with a remark beside it."""
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, remark: bar.update(task, completed=share, description=remark)


@contextmanager
def doing(title: str) -> Iterator[None]:
    """A spinner in a terminal, and a line in a log."""
    if console.is_terminal:
        with console.status(Text(title)):
            yield
    else:
        console.print(title)
        yield
