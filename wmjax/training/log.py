"""What a run tells of each step: a CSV file, TensorBoard's events, and at the end its curve."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from wmjax import hosts
from wmjax.errors import InputError, from_extra
from wmjax.files import atomically, read_text, write_text, writing
from wmjax.report import figures

LOG_FILE, CURVE_FILE, EVENTS_FOLDER = "log.csv", "curve.png", "tensorboard"
COLUMNS = "step", "seconds", "targets", "learning_rate", "loss", "next_token_loss", "held_out_loss", "held_out_kl"
_MAKER = "wmjax train"
_POINTS = 200  # of the smoothed curve

Row = dict[str, float]


def event_writer() -> Any:
    return from_extra("tensorboard", "tensorboardX", "writing TensorBoard's events").SummaryWriter


@contextlib.contextmanager
def opened(folder: Path, step: int, tensorboard: bool) -> Iterator[Callable[[Sequence[Row]], None]]:
    """Yields the function that adds rows. Those past `step`, which a crash undid, are dropped first."""
    path, writers = folder / LOG_FILE, []

    def begin() -> None:
        write_text(path, "".join([",".join(COLUMNS) + "\n", *_lines_up_to(path, step)]))
        if tensorboard:  # resolved, since tensorboardX takes a path that starts with s3: or gs: for a bucket
            events = event_writer()(str((folder / EVENTS_FOLDER).resolve()), purge_step=step + 1, flush_secs=10)
            writers.append(closing.enter_context(events))

    def add(rows: Sequence[Row]) -> None:
        lines = (",".join(f"{row[name]:.12g}" if name in row else "" for name in COLUMNS) + "\n" for row in rows)
        with writing(path), path.open("ab") as file:
            file.write("".join(lines).encode())  # in one call, so that a reader meets whole rows
        for events, row in itertools.product(writers, rows):
            for name in row.keys() - {"step"}:
                events.add_scalar(name, row[name], row["step"])

    with contextlib.ExitStack() as closing:
        hosts.on_first(begin)
        yield lambda rows: hosts.on_first(lambda: add(rows))


def _lines_up_to(path: Path, step: int) -> list[str]:
    """A full disk may have cut the last one short."""
    if not path.exists():
        return []
    header, *lines = read_text(path).splitlines(keepends=True) or [""]
    steps = [line.partition(",")[0] for line in lines if line.endswith("\n")]
    if header.rstrip() != ",".join(COLUMNS) or not all(map(str.isdecimal, steps)):
        raise InputError(f"{path}: is not the log as training wrote it; move it away, and a new one is begun")
    return [line for line, its_step in zip(lines, steps, strict=False) if int(its_step) <= step]


def draw_curve(folder: Path, title: str, soft_targets: bool) -> None:
    """With soft targets the training loss is a KL from the ideal driver, and the held-out figure is the same."""
    is_the_users = (path := folder / CURVE_FILE).exists() and _MAKER.encode() not in path.read_bytes()
    if is_the_users or (log := pd.read_csv(folder / LOG_FILE)).empty:
        return
    name, label = ("held_out_kl", "KL from the ideal driver") if soft_targets else ("held_out_loss", "cross-entropy")
    smooth = log.groupby(log.index // max(1, len(log) // _POINTS)).mean()
    with figures.style(), io.BytesIO() as picture:
        figure, (ax,) = figures.panels(1, size=(5.5, 3.6))
        ax.plot(smooth.step, smooth.next_token_loss, label="training rides")
        ax.plot(log.step, log[name], "o", label="held-out rides")
        ax.set(title=title, xlabel="step", ylabel=f"{label} (nats a token)", yscale="log")
        figures.log_ticks(ax.yaxis)
        ax.legend()
        figure.savefig(picture, format="png", bbox_inches=None, metadata={"Software": _MAKER})
        with atomically(path) as draft:
            draft.write_bytes(picture.getvalue())
