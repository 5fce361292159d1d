"""The results as Markdown for the docs."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from experiments.benchmarks.cases import (
    FEWER_WALKS,
    HAND_WRITTEN,
    MOST_EDIT_COST,
    OURS,
    SIDES,
    Case,
    ShapeName,
    WorkloadName,
)
from experiments.benchmarks.results import Results

Row = dict[str, Any]
Rows = Mapping[tuple[Case, str], Row]
_HEADER = [
    *("workload", "shape", "precision", "wmjax, a second", "best library", "× library (target)"),
    *("× hand-written (target)", "compiling, s", "peak GB: wmjax / library / hand-written", "of roofline"),
]


def _sound(rows: Rows, case: Case, side: str) -> Row | None:
    row = rows.get((case, side))
    return row if row and not row["error"] else None


def best_library(rows: Rows, case: Case) -> Row | None:
    libraries = [_sound(rows, case, side) for side in SIDES if side not in (OURS, HAND_WRITTEN)]
    return max(filter(None, libraries), key=lambda row: row["per_second"], default=None)


def _ratio(row: Row | None, failed: bool, fault_below: float = 0.0) -> str:
    if row is None:
        return "error" if failed else ""
    ratio, target = row["wmjax_ratio"], row["target"]
    verdict = "met" if ratio >= (target or 0) else "fault" if ratio < fault_below else "missed"
    return f"**{ratio:.2f}**" + (f" ({target:g}, {verdict})" if target else "") + (", with an error" if failed else "")


def _gigabytes(row: Row | None) -> str:
    return f"{(row['device_megabytes'] or row['peak_megabytes']) / 1000:.2f}" if row else "–"


def _cells(rows: Rows, case: Case, accelerated: bool) -> list[str]:
    names = [f"{case.workload}, {case.size:,}", case.shape.replace("x", "×"), case.precision]
    if not (ours := _sound(rows, case, OURS)):
        return [*names, "error", *[""] * (len(_HEADER) - 4)]
    library, hand_written = best_library(rows, case), _sound(rows, case, HAND_WRITTEN)
    failed = {side for (other, side), row in rows.items() if other == case and row["error"]}
    return [
        *names,
        f"{ours['per_second']:,.{0 if ours['per_second'] >= 100 else 2}f} {ours['unit']}",
        library["side"] if library else "",
        _ratio(library, bool(failed - {HAND_WRITTEN}), case.target(accelerated).fault_below),
        _ratio(hand_written, HAND_WRITTEN in failed),
        f"{ours['compile_seconds']:.1f}",
        " / ".join(map(_gigabytes, (ours, library, hand_written))),
        f"{ours['roofline_share']:.0%}",
    ]


def _notes(rows: Rows, case: Case) -> Iterator[str]:
    if ours := _sound(rows, case, OURS):
        if case.workload == "edited-rides" and (plain := _sound(rows, case._replace(workload="rides"), OURS)):
            share = ours["per_second"] / plain["per_second"]
            target = f"target {1 - MOST_EDIT_COST:.0%}, {'met' if share >= 1 - MOST_EDIT_COST else 'missed'}"
            yield f"{case.shape}: edited rides run at {share:.0%} of the speed of our plain rides ({target})."
        if case.workload == "features" and (few := _sound(rows, case._replace(size=FEWER_WALKS), OURS)):
            peaks = f"{_gigabytes(few)} GB for {FEWER_WALKS:,} rides and {_gigabytes(ours)} GB for {case.size:,}"
            yield f"{case.shape}: fitting features peaks at {peaks}."


def _machine(about: dict[str, Any]) -> str:
    hardware = about["hardware"]
    device = f"{hardware['processor']} (cores: {hardware['cores']})"
    device = f"{hardware['accelerator']}, with {device}" if hardware["accelerator"] else device
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    rates = "; ".join(
        f"{name} {each['float32'] / 1e9:,.0f} GFLOP/s in float32, {each['bfloat16'] / 1e9:,.0f} in bfloat16 "
        f"and {each['bytes'] / 1e9:,.0f} GB/s"
        for name, each in about["rates"].items()
    )
    return f"Measured on {device}, with {versions}.\nThe roofline takes the best of each rate: {rates}."


def as_markdown(results: Results) -> str:
    assert results.about is not None
    rows, workloads, shapes = results.rows(), get_args(WorkloadName), get_args(ShapeName)
    cases = sorted(
        {case for case, _ in rows if case.runs_on("transformers")},
        key=lambda case: (
            workloads.index(case.workload),
            case.precision != "float32",
            shapes.index(case.shape),
            -case.size,
        ),
    )
    table = [_HEADER, ["---"] * len(_HEADER), *(_cells(rows, case, results.accelerated) for case in cases)]
    notes = [note for case in cases for note in _notes(rows, case)]
    notes += [
        f"Error in {' '.join(map(str, case))}, {side}: `{row['error'].replace('`', '')}`"
        for (case, side), row in rows.items()
        if row["error"]
    ]
    lines = [_machine(results.about), "", *(f"| {' | '.join(cells)} |" for cells in table), ""]
    return "\n".join([*lines, *(f"- {note}" for note in notes)]).rstrip() + "\n"
