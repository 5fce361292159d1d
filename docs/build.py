"""Write the parts of the docs that come from the source: `python -m docs.build`.

A generated part stands between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import functools
import inspect
import itertools
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import wmjax as wm
from wmjax.files import read_text, write_text
from wmjax.measures import meanings
from wmjax.measures.failure import meanings as failure_meanings

ROOT = Path(__file__).parent.parent

# Each name under `wm`, and after a colon those of its members that are public.
REFERENCE = {
    "Batched functions": ["drive", "replay", "replay_last", "sweep", "indicators"],
    "Pure functions": ["rollout", "read", "fork", "branch", "follow", "outcomes"],
    "Results": [
        "Driven: on_graph arrived",
        "Prefix",
        "Totals: mean",
        "Grid: table summary differences plot",
        "load_grid",
        "State: depth on_graph",
        "Outcome",
        "count_outcomes",
    ],
    "Edits": ["edit", "Edit: at heads when where scrambled", "At", "per_ride", "add", "patch", "project_out", "clamp"],
    "Readouts": ["readout", "Readout: at heads at_logits total_by", "activations", "logit_lens", "top_token"],
    "Policies": ["Policy", "Sample", "Truncated", "Detour"],
    "Models": [
        "Taxi: walks rides stress_pairs with_edits with_precision scaled untrained ideal planted",
        *("load", "save", "import_model", "train", "Recipe", "snapshots"),
        *("Transformer: random", "Architecture", "Model", "check_model"),
    ],
    "Rides": [
        "Rides: between of joined origin goal n_moves pair cut repeated",
        *("read_pairs", "read_rides", "write_rides", "format_rides"),
    ],
    "Worlds": [
        "World: build n_nodes legal metres streets end first_node actions",
        *("load_world", "save_world", "read_map", "read_place", "from_networkx", "fetch_manhattan"),
        *("automaton", "lattice", "permutations"),
        *("island", "grid_city", "maze", "district", "strongly_connected", "goal_distances"),
    ],
    "Features": [
        *("features.diff_means", "features.intersection"),
        "features.ClassMeans: directions decode decodes teleport subspace transferred require_for",
        *("features.survey", "features.Survey: compass", "features.Compass: read steer ablate random"),
        "features.Contrast: of score push random",
        *("features.probe", "features.Probe: score read decode decodes steer ablate component save"),
        *("features.Control", "features.load_probe", "features.softmax_probe", "features.SoftmaxProbe: decode decodes"),
        *("features.ridge", "features.Linear", "features.stream"),
        "features.Autoencoder: fit score match read splice encode decode untrained save load",
        "features.Subspace: fit score swap read random",
        "features.Steering: fit score push random",
        "features.PositionCode: vitals harm repair",
    ],
    "Circuits": [f"circuits.{name}" for name in wm.circuits.__all__],
    "Studies": ["Study: fit_rides choice_rides report_rides held_out features layers untrained rng", "Protocol"],
    "Reports": [f"report.{name}" for name in wm.report.__all__ if not inspect.ismodule(getattr(wm.report, name))],
    "The process and errors": [
        *("runtime.set_up", "runtime.one_device_per_core", "hosts.join"),
        *("InputError", "Undefined"),
    ],
}


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header := list(header), ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def described(thing: Any, name: str) -> str:
    """Its own docstring. A dataclass that has none is given its signature, which does not count."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text or text.startswith(f"{getattr(thing, '__name__', '')}("):
        raise ValueError(f"{name} has no docstring")
    return text


def signature(thing: Any) -> str:
    """Without annotations, and without the arguments that wmjax itself gives to a method, an edit or a readout."""
    if not callable(thing) or inspect.isclass(thing):
        return ""
    given = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
    names = [each.name for each in given]
    own = given[2 if names[1:2] == ["at"] else names[:1] == ["self"] :]
    plain = (
        each if len(repr(each.default)) < 24 or each.default is each.empty else each.replace(default=...)
        for each in own
    )
    return str(inspect.Signature(list(plain))).replace("Ellipsis", "…").replace("<Control.NONE: 0>", "0")


def as_markdown(docstring: str) -> str:
    """Sections become lists, and the example a block of code."""
    prose, marker, example = docstring.partition(">>> ")
    prose = re.sub(r"^(Args|Attributes):\n", "", re.sub(r"\n {8}", " ", prose), flags=re.M)
    prose = re.sub(r"^ {4}(\w+): ", r"- `\1`: ", prose.replace("Returns:\n    ", "**Returns:** "), flags=re.M)
    return prose.strip() + (f"\n\n```pycon\n{marker}{example}\n```" if example else "")


def settings_of(kind: type) -> str:
    """The fields that have a string of their own below them, as those that are also flags do."""
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body
    rows = [
        (f"`{ast.unparse(field.target)}`", f"`{ast.unparse(field.value)}`", ast.literal_eval(words.value))
        for field, words in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and field.value and isinstance(words, ast.Expr)
    ]
    return table(["field", "default", "meaning"], rows) if rows else ""


def entry(line: str) -> Iterator[str]:
    name, _, members = line.partition(":")
    thing = functools.reduce(getattr, name.split("."), wm)
    yield f"### {name}"
    if inspect.isroutine(thing):
        yield f"`wm.{name}{signature(thing)}`"
    yield as_markdown(described(thing, name))
    if inspect.isclass(thing):
        yield settings_of(thing)
    for member in members.split():
        part = getattr(thing, member)
        yield f"**`.{member}{signature(part)}`** {as_markdown(described(part, f'{name}.{member}'))}"


def reference() -> str:
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in REFERENCE)
    sections = (
        [f"## {title}", *(part for line in lines for part in entry(line))] for title, lines in REFERENCE.items()
    )
    return "\n\n".join(filter(None, [contents, *itertools.chain(*sections)]))


def imported_by(script: Path) -> Iterator[tuple[str, str]]:
    """(module, name) for what it imports from wmjax, and for what it takes from a module that it imports."""
    nodes, modules = list(ast.walk(ast.parse(read_text(script)))), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (home := node.module or "").startswith("wmjax"):
            for name in (each.name for each in node.names):
                if inspect.ismodule(pkgutil.resolve_name(f"{home}.{name}")):
                    modules[name] = f"{home}.{name}"
                else:
                    yield home, name
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            yield modules[node.value.id], node.attr


def building_blocks() -> str:
    """Every name that an experiment script uses and the reference lacks. Constants are listed bare."""
    scripts = {*ROOT.glob("experiments/*.py"), *ROOT.glob("experiments/training/*.py")}
    used = {each for script in scripts if script.stem != "accelerator" for each in imported_by(script)}
    listed = {f"wmjax.{line.partition(':')[0]}" for lines in REFERENCE.values() for line in lines}
    parts = []
    for module, names in itertools.groupby(sorted(x for x in used if ".".join(x) not in listed), lambda x: x[0]):
        things = {name: pkgutil.resolve_name(f"{module}:{name}") for _, name in names}
        defined = {name: x for name, x in things.items() if inspect.isroutine(x) or inspect.isclass(x)}
        summaries = {name: described(x, f"{module}.{name}").split("\n\n")[0] for name, x in defined.items()}
        lines = [f"- `{name}{signature(defined[name])}`: {' '.join(text.split())}" for name, text in summaries.items()]
        constants = ", ".join(f"`{name}`" for name in things if name not in defined)
        parts += [f"**`{module}`**", "\n".join([*lines, *[f"- Constants and types: {constants}"] * bool(constants)])]
    return "\n\n".join(parts)


def indicator_meanings() -> str:
    rows = [
        (x.group, f"`{name}`", x.meaning, x.better, x.control_kind or "none")
        for name, x in wm.measures.MEANINGS.items()
    ]
    return table(["group", "indicator", "meaning", "better", "its control"], rows)


def papers_figures() -> str:
    rows = [
        (f"`{name}`", *("" if value is None else about.shown(value) for value in about.paper))
        for name, about in wm.measures.MEANINGS.items()
        if any(about.paper)
    ]
    return table(["*paper*", *meanings.PAPER_MODELS], rows)


PARTS: dict[str, Callable[[], str]] = {
    "reference": reference,
    "building blocks": building_blocks,
    "indicators": indicator_meanings,
    "paper": papers_figures,
    "outcomes": lambda: table(["outcome", "meaning"], failure_meanings.OUTCOMES.items()),
    "classes": lambda: table(["class", "meaning"], failure_meanings.CLASSES.items()),
    "repairs": lambda: table(["repair", "what it does"], failure_meanings.REPAIRS.items()),
}


def up_to_date(page: Path) -> str:
    def made(found: re.Match[str]) -> str:
        return f"<!-- generated: {found[1]} -->\n\n{PARTS[found[1]]()}\n\n<!-- end -->"

    return re.sub(r"<!-- generated: ([\w ]+) -->.*?<!-- end -->", made, read_text(page), flags=re.S)


if __name__ == "__main__":
    for path in ROOT.glob("docs/*.md"):
        write_text(path, up_to_date(path))
