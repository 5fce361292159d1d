"""What the write and the noise depend on: distance, depth, crowding and route surprise. (Figs. 6, 28)"""

import numpy as np
import pandas as pd

from wmjax.intervals import pooled_intervals, pooled_mean
from wmjax.measures.failure.code import give_up_threshold, held_out_states, in_typical_units, position_code
from wmjax.measures.failure.collect import collected, defined_tests
from wmjax.measures.study import Study, once
from wmjax.world.distances import UNREACHABLE

FACTORS = ["distance", "depth", "crowding", "surprise"]
MEASURES = ["write", "noise"]


def reference_name(study: Study) -> str:
    """Of the held-out rides, which are not always of the kind that the model was trained on."""
    return "training" if study.data == study.taxi.data else study.data.replace("-", " ")


def states_by_source(study: Study) -> dict[str, pd.DataFrame]:
    """Every state of the held-out rides and of each test's sample."""
    return {reference_name(study): held_out_states(study)} | {
        test: collected(study, test).sample.states for test in defined_tests(study)
    }


@once
def graded_states(study: Study) -> pd.DataFrame:
    """With `source` and `crowding`, and write and noise as shares of the typical. Give-up states are left out."""
    code = position_code(study)
    states = pd.concat([each.assign(source=name) for name, each in states_by_source(study).items()], ignore_index=True)
    states = states[(states.depth > 0) & (states.give_up < give_up_threshold(study)) & (states.distance < UNREACHABLE)]
    return in_typical_units(study, states).assign(crowding=code.crowding(study.protocol.crowding_cosine)[states.node])


def effects(study: Study) -> pd.DataFrame:
    """Least-squares slopes with all four factors in the fit, in standard deviations for one standard deviation."""
    rows, n = [], len(FACTORS) + 1

    def slopes(moments: np.ndarray) -> np.ndarray:
        products = moments.reshape(-1, n, n + len(MEASURES))
        return (np.linalg.pinv(products[..., :n]) @ products[..., n:])[:, 1:].reshape(len(products), -1)

    for source, states in graded_states(study).groupby("source", sort=False):
        values = states[FACTORS + MEASURES].astype(float)
        z = np.column_stack([np.ones(len(states)), ((values - values.mean()) / values.std()).fillna(0)])
        by_ride = (
            pd.DataFrame((z[:, :n, None] * z[:, None, :]).reshape(len(z), -1)).groupby(states.ride.to_numpy()).sum()
        )
        names = [{"source": source, "factor": factor, "measure": each} for factor in FACTORS for each in MEASURES]
        estimates = pooled_intervals(slopes, by_ride.to_numpy(), states.groupby("ride").pair.first())
        rows += [name | estimate._asdict() for name, estimate in zip(names, estimates, strict=True)]
    return pd.DataFrame(rows)


def change_by_chooser(study: Study) -> pd.DataFrame:
    """On detours, the mean change in write and noise over a move that was imposed, and over the taxi's own."""
    states = graded_states(study).query("source == 'detour'")
    steps = states.merge(states.assign(depth=states.depth - 1), on=["ride", "depth"], suffixes=("", "_after"))
    rows = []
    for imposed, moves in steps.groupby(steps.next_token != steps.top):
        for measure in MEASURES:
            estimate = pooled_mean(moves[f"{measure}_after"] - moves[measure], moves)
            rows.append({"move": "imposed" if imposed else "own", "measure": measure} | estimate._asdict())
    return pd.DataFrame(rows)
