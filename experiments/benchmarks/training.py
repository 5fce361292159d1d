"""Time to a given KL from the ideal driver: `python -m experiments.benchmarks.training --out DIR`."""

import tempfile
from pathlib import Path

import pandas as pd

from experiments.benchmarks.processes import alone
from wmjax.cli import run_script
from wmjax.files import write_text


def training(
    *,
    out: Path,
    world: Path | None = None,
    seconds: float = 100.0,
    learning_rates: tuple[float, ...] = (3e-4, 1e-3, 3e-3, 1e-2),
) -> None:
    """Train the upstream recipe at each learning rate, and time wmjax to the lowest KL that any of them reaches.

    Args:
        out: Folder for training.csv and training.curves.csv.
        world: By default, a generated island of about 260 intersections.
        seconds: The upstream recipe's budget at each learning rate.
        learning_rates: For its AdamW.
    """
    with tempfile.TemporaryDirectory() as scratch:
        task = alone("ours_training", "prepare", world, Path(scratch), seconds)
        peer = pd.concat(alone("peer_training", "curve", task, rate, seconds) for rate in learning_rates)
        best = peer.iloc[peer.kl.argmin()]
        ours = alone("ours_training", "curve", Path(scratch), best.kl, seconds)
    reached = ours.iloc[-1]
    summary = {
        "kl": best.kl,
        "transformers_seconds": best.seconds,
        "transformers_best": best.setting,
        "transformers_parameters": best.parameters,
        "wmjax_kl": reached.kl,
        "wmjax_seconds": reached.seconds,
        "wmjax_seconds_with_start_up": reached.with_start_up,
        "wmjax_parameters": task.parameters,
        "ratio": best.seconds / reached.seconds if reached.kl <= best.kl else None,
        "ratio_with_start_up": best.seconds / reached.with_start_up if reached.kl <= best.kl else None,
    }
    write_text(out / "training.csv", pd.DataFrame([summary]).to_csv(index=False))
    write_text(out / "training.curves.csv", pd.concat([peer, ours]).to_csv(index=False))
    print(pd.Series(summary).to_string())


if __name__ == "__main__":
    run_script(training)
