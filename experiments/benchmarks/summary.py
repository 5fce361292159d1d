"""The results as Markdown for the docs."""

from collections.abc import Collection
from typing import Any, get_args

from experiments.benchmarks.cases import HAND_WRITTEN, OURS, Case, ShapeName, WorkloadName
from experiments.benchmarks.results import Results

Row = dict[str, Any]
_PEERS = {
    "library": ("transformers", "transformer-lens"),
    "hand-written": HAND_WRITTEN,
    "CTranslate2, which cannot edit": ("ctranslate2",),
}
_HEADER = ["workload", "shape", "wmjax, a second", *(f"× {name}" for name in _PEERS), "of the roofline", "compiling, s"]


def _against_the_best(rows: dict[str, Row], sides: Collection[str]) -> str:
    theirs = [rows[side] for side in sides if side in rows]
    if any(row["error"] for row in theirs):
        return "error"
    best = min(theirs, key=lambda row: row["wmjax_ratio"], default=None)
    return "" if best is None else f"**{best['wmjax_ratio']:.2f}**" + f" {best['side']}" * (len(sides) > 1)


def _cells(case: Case, rows: dict[str, Row]) -> list[str]:
    names = [f"{case.workload}, {case.size:,}" + ", bfloat16" * (case.precision != "float32"), case.shape]
    if not (ours := rows.get(OURS)) or ours["error"]:
        return [*names, "error", *[""] * (len(_HEADER) - 3)]
    ratios = [_against_the_best(rows, sides) for sides in _PEERS.values()]
    speed = f"{ours['per_second']:,.0f} {ours['unit']}"
    return [*names, speed, *ratios, f"{ours['roofline_share']:.0%}", f"{ours['compile_seconds']:.1f}"]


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
    by_case, errors = dict[Case, dict[str, Row]](), []
    for (case, side), row in results.rows().items():
        by_case.setdefault(case, {})[side] = row
        if row["error"]:
            errors.append(f"- Error in {' '.join(map(str, case))}, {side}: `{row['error'].replace('`', '')}`")
    workloads, shapes = get_args(WorkloadName), get_args(ShapeName)
    cases = sorted(by_case, key=lambda case: (workloads.index(case.workload), shapes.index(case.shape), -case.size))
    table = [_HEADER, ["---"] * len(_HEADER), *(_cells(case, by_case[case]) for case in cases)]
    lines = [_machine(results.about), "", *(f"| {' | '.join(cells)} |" for cells in table), "", *errors]
    return "\n".join(lines).rstrip() + "\n"
