"""Tests of what the taxi does, which need no look inside: next token, stress and detour."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Int

from wmjax.engine import Detour, Driven
from wmjax.intervals import mean_interval, ratio_interval
from wmjax.measures.held_out import top_tokens
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, n_pairs, once
from wmjax.rides import Outcome, Rides, State, count_outcomes, follow, outcomes
from wmjax.rides.state import where_to
from wmjax.run import drive
from wmjax.world import NO_STREET, goal_distances


def next_token(study: Study) -> Iterator[Indicator]:
    """The top token is a legal move, or `end` at the goal."""
    world, rides = study.taxi.world, study.report_rides
    top, state = top_tokens(study), follow(world, rides)
    counted = np.asarray(state.live & (state.depth >= 0))

    def valid(node: np.ndarray) -> np.ndarray:
        moves = np.asarray(where_to(world, node, top)) != NO_STREET
        return (counted & (moves | ((top == rides.end) & (node == np.asarray(state.goal))))).sum(axis=1)

    node = np.asarray(state.node)
    control = valid(study.others(node.ravel(), "next token control").reshape(node.shape)).sum() / counted.sum()
    estimate = ratio_interval(valid(node), counted.sum(axis=1), rides.pair, share=True)
    details = {"distinct_pairs": n_pairs(rides)}
    yield Indicator("next_token", estimate, "rides", None, "judged elsewhere", control, details).above_control()


def stress_pairs(study: Study) -> Rides:
    """The origins and goals of the stress test."""
    given = study.pairs
    return study.taxi.stress_pairs(study.protocol.sample(1600), seed=study.protocol.seed) if given is None else given


def more_stress_pairs(study: Study, n: int, purpose: str) -> Rides:
    """Any number of them. Given pairs come up again, each time with new draws."""
    if study.pairs is None:
        return study.taxi.stress_pairs(n, seed=study.seed_for(purpose))
    return study.pairs[study.rng(purpose).integers(len(study.pairs), size=n)].renumbered()


def _shares(driven: Driven) -> dict[str, float]:
    counts = count_outcomes(driven.outcome)
    return {name: count / counts["rides"] for name, count in counts.items() if name != "rides"}


def from_elsewhere(study: Study, rides: Rides) -> Rides:
    """The control: the same goals and moves, each from another origin."""
    tokens = np.array(rides.tokens)
    tokens[:, 0] = rides.first_node + study.others(np.asarray(rides.origin), "stress control")
    return rides.replace(tokens=tokens)


@once
def stress_rides(study: Study) -> Driven:
    return drive(study.taxi, stress_pairs(study), seed=study.protocol.seed)


def stress(study: Study) -> Iterator[Indicator]:
    """Where every move is legal everywhere, as in a group, any model stays on the graph. There a ride must arrive."""
    world, driven = study.taxi.world, stress_rides(study)
    caveat = "counts the rides that arrive, since no move is ever illegal here" if world.legal.all() else None
    own, elsewhere = (
        each == Outcome.ARRIVED if caveat else each != Outcome.ILLEGAL
        for each in map(np.asarray, (driven.outcome, outcomes(world, from_elsewhere(study, driven.rides))))
    )
    estimate, control = mean_interval(own, driven.rides.pair), elsewhere.mean()
    details = _shares(driven) | {
        "median_moves": np.median(driven.rides.n_moves),
        "distinct_pairs": n_pairs(driven.rides),
    }
    row = Indicator("stress", estimate, "rides", None, "from another origin", control, details, caveat=caveat)
    yield row.above_control()


def detour_options(study: Study, pairs: Rides) -> dict[str, Any]:
    """The `policy` and `max_moves` of a detour ride."""
    taxi, protocol = study.taxi, study.protocol
    distances, deadline = goal_distances(taxi.world, pairs.goal), taxi.scaled(protocol.detour_deadline)
    policy = Detour(distances, deadline, protocol.detour_probability, protocol.detour_onto)
    return {"policy": policy, "max_moves": taxi.scaled(protocol.detour_moves)}


def _forced_to(goals: Int[Array, "rides"], forcing: Detour, logits: Array, state: State, *rest: Any) -> Int[Array, ""]:
    return forcing(logits, state.replace(goal=goals[state.ride_seed]), *rest)


def detour(study: Study) -> Iterator[Indicator]:
    """On a small map the deadline itself leads to the goal, so the model is also tried without being told it."""
    pairs = study.held_out(study.protocol.sample(2500)).cut(0)
    options: dict[str, Any] = detour_options(study, pairs) | {"seed": study.protocol.seed}
    forcing, goals = options.pop("policy"), np.unique(pairs.goal)
    misinformed = Rides.between(pairs.origin, np.roll(goals, 1)[np.searchsorted(goals, pairs.goal)], world=pairs)
    _, first, copies = np.unique(pairs.pair, return_index=True, return_counts=True)
    unforced = pairs[first], forcing.replace(probability=0.0)  # greedy, so the copies of a pair would all go one way
    forced, free, blind = (
        drive(study.taxi, prompts, policy=Partial(_forced_to, pairs.goal, policy), **options)
        for prompts, policy in ((pairs, forcing), unforced, (misinformed, forcing))
    )
    by_luck = float(np.mean(blind.on_graph & (blind.outcome != Outcome.CAPPED) & (blind.node == pairs.goal)))
    estimate = mean_interval(np.asarray(forced.arrived), pairs.pair)
    details = _shares(forced) | {"distinct_pairs": n_pairs(pairs), "told_another_goal": by_luck}
    row = Indicator("detour", estimate, "rides", None, "no forcing", np.average(free.arrived, weights=copies), details)
    yield row.above("told another goal", by_luck)
