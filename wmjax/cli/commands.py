"""One function a command. tyro makes the flags and the help from their signatures and docstrings."""

__lazy_modules__ = ["wmjax.measures.failure.shift", "wmjax.rides.text", "wmjax.rides.walks", "wmjax.world.fetch"]

import json as json_module
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Positional

import wmjax as wm
from wmjax.cli.printing import print_facts
from wmjax.errors import InputError
from wmjax.files import atomically, require_local, require_vacant
from wmjax.measures.failure.shift import illegal_by_distance
from wmjax.rides.text import read_driven
from wmjax.rides.walks import default_longest_walk
from wmjax.settings import OVERPASS_URL, UPSTREAM_URL, Dataset, Precision, Protocol, Recipe
from wmjax.world.fetch import RIDES_FILE, SHORTEST_PATHS_WORLD

Flat = tyro.conf.arg(name="")


def indicators(
    models: Positional[tuple[str, ...]] = ("demo",),
    *,
    out: Path,
    world: Path | None = None,
    pairs: Path | None = None,
    only: tuple[str, ...] = (),
    baselines: bool = False,
    protocol: Annotated[Protocol, Flat] = Protocol(),
    precision: Precision = "float32",
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Measure models and write the indicator table, or add to the one that is in the folder.

    Args:
        models: Model folders, bundled names, or hf:owner/name on the Hugging Face hub.
        out: Folder for indicators.html, .json, .csv, .md, .tex and .by_model.tex.
        world: The models' map, in place of their own copy.
        pairs: Origins and goals for the stress test, in place of sampled ones.
        only: Measure just these indicators.
        baselines: Add the first model's untrained twin and the ideal driver.
        precision: Of the blocks' matrix products and the cache. bfloat16 is faster, and moves the figures a little.
        overwrite: Replace the table in the folder, even if it was edited or made with other settings.
        json: Print the rows as JSON.
    """
    wm.runtime.set_up()
    taxis = [wm.load(model, world=world).with_precision(precision) for model in models]
    if baselines:
        taxis += taxis[0].baselines(protocol.seed)
    studies = [
        wm.Study(taxi, protocol, None if pairs is None else wm.read_pairs(pairs, taxi.world, taxi.has_word))
        for taxi in taxis
    ]
    table = wm.report.measure_into(out, studies, only=only, overwrite=overwrite)
    print(wm.report.as_json(table)) if json else wm.report.print_indicators(table)


def merge(folders: Positional[tuple[Path, ...]], *, out: Path, overwrite: bool = False, json: bool = False) -> None:
    """Join indicator tables, such as those of a job array, without measuring anything.

    Args:
        folders: Folders that 'wmjax indicators' wrote, with the same settings.
        out: Folder for the whole table. One that is already there is added to.
        overwrite: Replace the table in that folder, even if it was edited or made with other settings.
        json: Print the rows as JSON.
    """
    table = wm.report.merge_into(out, folders, overwrite=overwrite)
    print(wm.report.as_json(table)) if json else wm.report.print_indicators(table)


def score(rides: Positional[Path], *, world: Path, by_distance: bool = False, json: bool = False) -> None:
    """Replay rides from any source on a map, and count how they end.

    Args:
        rides: One 'origin goal move … end' a line.
        world: A folder with nodes.csv and edges.csv.
        by_distance: Add the share that goes off the graph, by distance from origin to goal.
        json: Print the counts as JSON.
    """

    city = wm.load_world(world)
    replayed = read_driven(rides, city)
    counts = wm.count_outcomes(wm.outcomes(city, replayed))
    if not by_distance:
        return print_facts(counts, json)

    table = illegal_by_distance(city, replayed, default_longest_walk(city))
    print_facts(counts | ({"by_distance": json_module.loads(wm.report.as_json(table))} if json else {}), json)
    if not json:
        print(table.rename(columns={"value": "illegal"}).to_string(index=False, float_format="{:.3f}".format))


def reconstruct(rides: Positional[Path], *, world: Path, out: Path, json: bool = False) -> None:
    """Draw the map that a rides file implies, with the false streets that its illegal moves need.

    Args:
        rides: One 'origin goal move … end' a line.
        world: A folder with nodes.csv and edges.csv.
        out: A new folder, for the list of streets and their map.
        json: Print the counts as JSON.
    """

    require_vacant(out)
    city = wm.load_world(world)
    streets = wm.measures.reconstruct(city, read_driven(rides, city))
    with wm.report.figures.style(), atomically(out) as draft:
        figure, (ax,) = wm.report.figures.panels(1, size=(7, 8))
        wm.report.maps.draw_reconstruction(ax, city, streets, rides.name)
        wm.report.Finding(wm.report.named(streets, city), figure).write(draft, "streets")
    print_facts({"real_streets": int(streets.real.sum()), "false_streets": int((~streets.real).sum())}, json)


def drive(
    model: Positional[str] = "demo",
    *,
    out: Path,
    pairs: Path | None = None,
    rides: int = 1000,
    temperature: float = 1.0,
    max_moves: int | None = None,
    seed: int = 0,
    precision: Precision = "float32",
    world: Path | None = None,
    json: bool = False,
) -> None:
    """Generate rides, in the order of their pairs.

    Args:
        model: A model folder or a bundled name.
        out: The rides file to write.
        pairs: A file whose lines start with an origin and a goal. By default, stress pairs are sampled.
        rides: How many pairs to sample.
        temperature: 0 is greedy.
        max_moves: The cap on a ride. By default 128 for a model trained on 99, and in proportion for others.
        seed: Which random draws.
        precision: Of the blocks' matrix products and the cache. bfloat16 is faster, and changes a few rides.
        world: The model's map, in place of its own copy.
        json: Print the counts as JSON.
    """
    if out.is_dir():
        raise InputError(f"{out}: is a folder; --out names the rides file")
    _require_writable(out, pairs)
    wm.runtime.set_up()
    taxi = wm.load(model, world=world).with_precision(precision)
    prompts = taxi.stress_pairs(rides, seed=seed) if pairs is None else wm.read_pairs(pairs, taxi.world, taxi.has_word)
    driven = wm.drive(taxi, prompts, policy=wm.Sample(temperature), max_moves=max_moves, seed=seed)
    wm.hosts.on_first(lambda: wm.write_rides(out, driven.rides, taxi.world))
    print_facts(wm.count_outcomes(driven.outcome), json, out)


def train(
    *,
    world: Path,
    out: Path,
    minutes: float | None = None,
    steps: int | None = None,
    rides: Path | None = None,
    checkpoint_seconds: float = 60.0,
    tensorboard: bool = False,
    recipe: Annotated[Recipe, Flat] = Recipe(),
    json: bool = False,
) -> None:
    """Train a taxi, or resume the one in the output folder.

    Args:
        world: A folder with nodes.csv and edges.csv.
        out: The model folder.
        minutes: The total budget, over all runs on this folder. By default the one it had, or 10.
        steps: A budget in steps instead, which makes the run repeatable.
        rides: A rides file to train on, in place of generated rides.
        checkpoint_seconds: The time between checkpoints, and so the most that a crash can lose.
        tensorboard: Also write the log as TensorBoard's events. It needs the 'tensorboard' extra.
        json: Print the result as JSON.
    """
    wm.runtime.one_device_per_core()
    wm.runtime.set_up()
    budget: dict[str, Any] = {"minutes": minutes, "steps": steps, "checkpoint_seconds": checkpoint_seconds}
    history = wm.train(wm.load_world(world), out, recipe, rides=rides, tensorboard=tensorboard, **budget).card.history
    print_facts({key: history.get(key) for key in ("steps", "seconds", "held_out_loss", "held_out_kl")}, json)


def import_(
    source: Positional[Path],
    *,
    world: Path,
    out: Path,
    tokenizer: Path | None = None,
    heads: int | None = None,
    longest_walk: int | None = None,
    data: Dataset | None = None,
    json: bool = False,
) -> None:
    """Convert a GPT-2 from transformers, Lightning or nanoGPT, or a NextLat checkpoint, into a model folder.

    Args:
        source: A file of weights, its folder, or hf:owner/name. A config.json beside the weights is read too.
        world: The map that it was trained on.
        out: A new folder.
        tokenizer: Its vocabulary, or a folder with one, if that is neither in the checkpoint nor beside it.
        heads: Its attention heads, if neither the checkpoint nor its config says.
        longest_walk: Moves in its longest training ride. By default the paper's 99.
        data: What it was trained on. By default the dataset that its folder is named after, or random walks.
        json: Print the result as JSON.
    """
    require_vacant(out)
    city = wm.load_world(world)
    taxi = wm.import_model(source, city, tokenizer=tokenizer, heads=heads, longest_walk=longest_walk, data=data)
    wm.save(taxi, out)
    shape = {"layers": taxi.n_layers, "width": taxi.model.width, "heads": taxi.model.n_heads, "data": taxi.data}
    print_facts(shape | {"intersections_without_a_word": int((~taxi.has_word).sum())}, json)


def explore(
    model: Positional[str] = "demo",
    *,
    out: Path,
    rides: int = 200,
    pairs: Path | None = None,
    world: Path | None = None,
    protocol: Annotated[Protocol, Flat] = Protocol(),
    json: bool = False,
) -> None:
    """Write the ride explorer: one HTML file that works offline.

    Args:
        model: A model folder or a bundled name.
        out: The HTML file to write.
        rides: How many stress, detour and compression rides to show, in all.
        pairs: A file whose lines start with an origin and a goal, to drive and show as well.
        world: The model's map, in place of its own copy.
        json: Print the counts as JSON.
    """
    _require_writable(out, pairs)
    wm.runtime.set_up()
    taxi = wm.load(model, world=world)
    own = None if pairs is None else wm.read_pairs(pairs, taxi.world, taxi.has_word)
    print_facts(wm.report.explore(wm.Study(taxi, protocol), out, rides=rides, pairs=own), json, out)


def fetch(
    name: Positional[Literal["manhattan"]],
    *,
    out: Path | None = None,
    upstream_url: str = UPSTREAM_URL,
    overpass_url: str = OVERPASS_URL,
    json: bool = False,
) -> None:
    """Download the real map and the released rides.

    Args:
        name: What to download.
        out: A new folder. By default, one in the user's cache.
        upstream_url: Where Vafa et al.'s files are, or a mirror of them.
        overpass_url: An Overpass server that keeps OpenStreetMap's history.
        json: Print the result as JSON.
    """

    folder = wm.fetch_manhattan(out, upstream_url=upstream_url, overpass_url=overpass_url)
    paths = {"world": folder, "rides": folder / RIDES_FILE, "shortest_paths_world": folder / SHORTEST_PATHS_WORLD}
    city = wm.load_world(folder)
    print_facts(
        {"intersections": city.n_nodes, "streets": city.n_streets} | {k: str(v) for k, v in paths.items()}, json
    )


def _require_writable(out: Path, pairs: Path | None) -> None:
    require_local(out)
    if pairs is not None and pairs.resolve() == out.resolve():
        raise InputError(f"{out}: is the pairs file too, and would be overwritten")
