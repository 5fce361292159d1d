"""The page's data, as plain lists, and writing the page."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wmjax import hosts, progress
from wmjax.errors import InputError, require_between
from wmjax.files import read_text, write_text
from wmjax.measures import Study, failure
from wmjax.measures.equivalence import chances_after
from wmjax.measures.failure import meanings, traces
from wmjax.measures.failure.code import give_up_threshold, in_typical_units
from wmjax.measures.failure.collect import Traced, defined_tests, second_routes, why_undefined
from wmjax.measures.navigation import compass_layer
from wmjax.report.explorer import selection
from wmjax.report.pages import templates
from wmjax.report.provenance import provenance
from wmjax.rides import Outcome, Rides, follow
from wmjax.run import replay
from wmjax.world.drawing import drawn_at

MAX_RIDES = 2000
_MOST_DRIVEN = 20_000
_SOURCES = Path(__file__).parent.parent / "templates" / "explorer"
_SCRIPTS = "elements", "ride", "view", "map", "timeline", "panels", "story", "list", "address", "app", "controls"
_DIGITS = dict.fromkeys(("node", "distance", "next_token", "top", "wrong", "slip"), 0)
_DIGITS |= dict.fromkeys(("write", "wrong_score", "noise", "cosine", "shared_moves", "give_up", "surprise", "kl"), 3)


def explore(study: Study, path: Path | str, *, rides: int = 200, pairs: Rides | None = None) -> dict[str, int]:
    """Write the ride explorer, one HTML file that works offline. Gives its `rides`, `illegal` rides and `bytes`.

    Args:
        rides: How many to take from the stress, detour and compression tests. Up to half are failures.
        pairs: Your own origins and goals, or partial rides. Each adds one ride, at temperature 1.
    """
    path = Path(path)
    require_between("the number of rides", rides, 0 if pairs else 1, MAX_RIDES)
    require_between("the number of pairs", len(pairs or ()), 0, MAX_RIDES)
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name the HTML file")
    world, protocol = study.taxi.world, study.protocol
    few: dict[str, Any] = {
        "failures": protocol.failures or max(rides, 1),
        "most_rides": protocol.most_rides or _MOST_DRIVEN,
    }
    study = dataclasses.replace(study, protocol=dataclasses.replace(protocol, **few))

    shown = [] if pairs is None else [selection.from_pairs(study, pairs)]
    tests = defined_tests(study)
    counts = {test: len(range(place, rides, len(tests))) for place, test in enumerate(tests)}
    shown += [selection.from_test(study, test, n) for test, n in counts.items() if n]
    with progress.doing("Writing the page"):
        source, _, target = world.streets()
        data: dict[str, Any] = {
            "about": _about(study, [test for test, n in counts.items() if n]),
            "ids": world.ids,
            "metres": _listed(drawn_at(world), 0),
            "streets": np.column_stack([source, target]).tolist(),
            "one_way": np.flatnonzero(world.one_way()).tolist(),
            "next_node": np.asarray(world.next_node).tolist(),
            "rides": [ride for each in shown for ride in _rides(study, each)],
            "provenance": provenance([study]),
        }
        page = render(data)
    hosts.on_first(lambda: write_text(path, page))
    illegal = sum(ride["outcome"] == "illegal" for ride in data["rides"])
    return {"rides": len(data["rides"]), "illegal": illegal, "bytes": len(page.encode())}


def render(data: dict[str, Any]) -> str:
    script = "\n".join(read_text(_SOURCES / f"{name}.js") for name in _SCRIPTS)
    return templates.get_template("explorer/page.html").render(data=data, about=data["about"], script=script)


def _about(study: Study, tests: list[str]) -> dict[str, Any]:
    taxi, threshold = study.taxi, give_up_threshold(study)
    return {
        "model": taxi.card.name,
        "recipe": taxi.card.history.get("method"),
        "shape": f"{taxi.n_layers} layers of width {taxi.model.width}",
        "edits": [each["edit"] for each in taxi.edit_records()],
        "layer": failure.position_code(study).layer,
        "compass_layer": compass_layer(study) if taxi.world.has_coordinates else None,
        "to_scale": taxi.world.has_coordinates,
        "has_bearings": taxi.world.has_bearings,
        "give_up_threshold": threshold if np.isfinite(threshold) else None,
        "actions": taxi.world.actions,
        "epsilon": study.protocol.epsilon,
        "words": {
            "test": meanings.TESTS | {selection.OWN: "The origin and the goal are your own."},
            "outcome": meanings.OUTCOMES,
            "kind": meanings.CLASSES,
            "repair": meanings.REPAIRS,
        },
        "off_graph": [{"test": test} | failure.collected(study, test).off_graph._asdict() for test in tests],
        "undefined": {test: why for test in failure.TESTS if (why := why_undefined(study, test))},
    }


def _listed(values: Any, digits: int) -> list[Any]:
    """JSON has no NaN, and whole numbers are shorter without their point."""
    rounded = np.round(np.asarray(values, float), digits)
    whole = np.nan_to_num(rounded).astype(int).astype(object)
    return np.where(np.isfinite(rounded), np.where(rounded == whole, whole, rounded), None).tolist()  # type: ignore[call-overload]


def _thousandths(actions: Any) -> list[Any]:
    """With one more column for all the words that are no action."""
    return _listed(1000 * np.column_stack([actions, (1 - np.sum(np.asarray(actions), axis=1)).clip(0)]), 0)


def _two_digits(chances: Any) -> list[float]:
    return [float(f"{each:.2g}") for each in chances]


def _by_compass(study: Study, traced: Traced) -> Callable[[int, Any], dict[str, Any]]:
    """From a ride's row and positions to the bearings read there, and the chances with the compass removed."""
    if not study.taxi.world.has_coordinates:
        return lambda row, position: {}
    compass, layer, code = study.features.compass, compass_layer(study), failure.position_code(study)
    (bearing,) = replay(study.taxi, traced.rides, [compass.read().at(layer)], edits=traced.edits)
    (ablated,) = replay(
        study.taxi, traced.rides, [traces.chances(code.legal)], edits=[*traced.edits, compass.ablate().at(layer)]
    )
    return lambda row, position: {
        "bearing": _listed(np.degrees(bearing[row, position, 0]), 0),
        "no_compass": _thousandths(np.exp(ablated["actions"][row, position])),
    }


def _steps(study: Study, traced: Traced) -> dict[int, dict[str, Any]]:
    """For each ride, its outcome and a list for each quantity, by depth."""
    steps, by_compass = {}, _by_compass(study, traced)
    for ride, states in in_typical_units(study, traced.states).groupby("ride", sort=False):
        row = int(np.flatnonzero(traced.rides.index == ride)[0])
        steps[int(traced.rides.index[row])] = {
            "goal": int(traced.rides.goal[row]),
            "outcome": Outcome(states.outcome.iloc[0]).name.lower().replace("_", " "),
            **{name: _listed(states[name], digits) for name, digits in _DIGITS.items()},
            "p_illegal": _two_digits(states.p_illegal),
            "model": _thousandths(states[traces.model_columns(study.taxi.world)]),
            "ideal": _thousandths(states[traces.ideal_columns(study.taxi.world)]),
            **by_compass(row, states.depth + 1),
        }
    return steps


def _second_routes(study: Study, shown: selection.Shown) -> dict[int, dict[str, Any]]:
    """For each compression ride: the other route, and what the model makes of the ride's own moves after that one."""
    rides = shown.traced.rides
    routes = second_routes(study, np.asarray(rides.index))
    suffixes, nodes = rides.tail(routes.length), np.asarray(follow(study.taxi.world, routes).node)
    found = {}
    for row, chances in enumerate(chances_after(study, routes, suffixes)):
        own, given = chances[: suffixes[1][row]], int(routes.n_moves[row])
        rejected = given + np.flatnonzero(own <= study.protocol.epsilon)
        found[int(rides.index[row])] = {
            "node": nodes[row, 1 : given + 2].tolist(),
            "chance": [None] * given + _two_digits(own),
            "rejected": int(rejected[0]) if len(rejected) else None,
        }
    return found


def _rides(study: Study, shown: selection.Shown) -> list[dict[str, Any]]:
    repaired = {} if shown.repaired is None else _steps(study, shown.repaired)
    failures: pd.DataFrame = shown.failures.set_index("ride")
    rides, second = [], _second_routes(study, shown) if shown.test == "compression" else {}
    for ride, steps in _steps(study, shown.traced).items():
        about = {"test": shown.test, "given": int(shown.given_moves[ride])}
        rides.append(about | steps | ({"second": second[ride]} if second else {}))
        if ride in repaired:
            rides[-1]["kind"] = failures.kind[ride]
            rides[-1]["repaired"] = about | repaired[ride] | {"repair": failures.repair[ride]}
    return rides
