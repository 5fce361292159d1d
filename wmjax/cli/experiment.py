"""The command line of an experiment script: `python -m experiments.NAME [MODEL] --out DIR`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from wmjax import runtime
from wmjax.cli import run_guarded
from wmjax.measures import Study
from wmjax.model import load
from wmjax.report.runner import Experiment, description_of, name_of, run_all, run_experiment
from wmjax.rides import read_pairs
from wmjax.settings import Precision, Protocol


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Arguments:
    model: tyro.conf.Positional[str] = "demo"
    """A model folder or a bundled name."""
    out: Path
    """Folder for the tables and figures."""
    world: Path | None = None
    """The model's map, in place of its own copy."""
    pairs: Path | None = None
    """Origins and goals for stress rides, in place of sampled ones."""
    precision: Precision = "float32"
    """Of the blocks' matrix products and the cache."""
    overwrite: bool = False
    """Run again, and replace results that were edited, or made with other models or settings."""
    protocol: Annotated[Protocol, tyro.conf.arg(name="")] = dataclasses.field(default_factory=Protocol)


def main(what: Experiment | Sequence[Experiment], arguments: Sequence[str] | None = None) -> None:
    """Run one experiment, or several with the indicator table and an index."""

    def run() -> None:
        about = description_of(what) if callable(what) else "Run every experiment into one folder, with an index."
        asked = tyro.cli(_Arguments, args=arguments, description=about, config=(tyro.conf.FlagCreatePairsOff,))
        runtime.set_up()
        taxi = load(asked.model, world=asked.world).with_precision(asked.precision)
        pairs = None if asked.pairs is None else read_pairs(asked.pairs, taxi.world, taxi.has_word)
        study = Study(taxi, asked.protocol, pairs)
        if callable(what):
            run_experiment(what, study, asked.out, asked.overwrite)
            print(*sorted(asked.out.glob(f"{name_of(what)}.*")), sep="\n")
        else:
            run_all(what, study, asked.out, asked.overwrite)
            print(asked.out / "index.html")

    run_guarded(run)
