"""How far bfloat16 moves each indicator, and the small probabilities of illegal moves."""

from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

import wmjax as wm
from wmjax.cli import run_script
from wmjax.files import write_text
from wmjax.measures.behaviour import stress_pairs
from wmjax.measures.failure.traces import chances

_BANDS = [0, 1e-6, 1e-4, 1e-2, 1]


def _indicators(studies: list[wm.Study]) -> pd.DataFrame:
    exact, rounded = (wm.indicators(study).set_index("indicator") for study in studies)
    change = rounded.value - exact.value
    columns = {"float32": exact.value, "bfloat16": rounded.value, "change": change}
    return pd.DataFrame(columns | {"share_of_interval": change.abs() / (exact.high - exact.low)}).reset_index()


def _illegal_probabilities(studies: list[wm.Study]) -> pd.DataFrame:
    """At the same states: those of the float32 model's stress rides."""
    first = studies[0].taxi
    rides = wm.drive(first, stress_pairs(studies[0])).rides
    state = wm.follow(first.world, rides)

    def illegal(study: wm.Study) -> Float[np.ndarray, "states"]:
        return wm.replay(study.taxi, rides, [chances(first.world.legal)])[0]["p_illegal"][
            state.live & (state.depth >= 0)
        ]

    exact, rounded = map(illegal, studies)
    states = pd.DataFrame({"exact": exact, "rounded": rounded, "error": np.abs(rounded / exact - 1)})
    bands = states.groupby(pd.cut(states.exact, _BANDS).rename("float32_probability"), observed=True)
    errors = {"median_error": bands.error.median(), "error_99th_percentile": bands.error.quantile(0.99)}
    sums = {"change_of_sum": bands.rounded.sum() / bands.exact.sum() - 1}
    return pd.DataFrame({"states": bands.size(), **errors, **sums}).reset_index()


def precision(*, out: Path, model: str = "demo", budget: float = 1.0) -> None:
    """Measure one model in both precisions, with the same rides and draws.

    Args:
        out: Folder for precision_indicators.csv and precision_illegal.csv.
        model: A model folder or a bundled name.
        budget: Scales every sample.
    """
    wm.runtime.set_up()
    taxi, protocol = wm.load(model), wm.Protocol(budget=budget)
    studies = [wm.Study(each, protocol) for each in (taxi, taxi.with_precision("bfloat16"))]
    for name, table in {"indicators": _indicators(studies), "illegal": _illegal_probabilities(studies)}.items():
        write_text(out / f"precision_{name}.csv", wm.report.as_csv(table))
        print(table.to_string(index=False))


if __name__ == "__main__":
    run_script(precision)
