"""The output folder: `speed.csv`, each side's answers, and the record of the machine."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.cases import OURS, Case
from experiments.benchmarks.workloads import Answer, agreement
from wmjax.files import atomically, read_json_object, write_text

FORMAT = 2
KEY = list(Case._fields)
_COLUMNS = [
    *(*KEY, "side", "per_second", "unit", "wmjax_ratio", "agreement", "error", "setting", "items_timed"),
    *("median_seconds", "seconds_for_all", "compile_seconds", "peak_megabytes", "device_megabytes"),
    *("flops", "cache_bytes", "roofline_share"),
]
# Rounding turns some near-ties between two logits. Unrelated rides agree on far fewer than half of their steps.
LEAST_AGREEMENT = {"float32": 0.995, "bfloat16": 0.95}


@dataclasses.dataclass(frozen=True)
class Results:
    folder: Path

    @property
    def about(self) -> dict[str, Any] | None:
        path = self.folder / "machine.json"
        return read_json_object(path) if path.exists() else None

    @property
    def accelerated(self) -> bool:
        return bool(self.about and self.about["hardware"]["accelerator"])

    def begin(self, about: dict[str, Any]) -> None:
        write_text(self.folder / "machine.json", json.dumps(about, indent=2))

    def rows(self) -> dict[tuple[Case, str], dict[str, Any]]:
        """By case and side, in the order in which they were first measured."""
        path = self.folder / "speed.csv"
        rows = pd.read_csv(path).astype(object).replace({np.nan: None}).to_dict("records") if path.exists() else []
        return {(Case(*(row[name] for name in KEY)), row["side"]): row for row in rows}  # type: ignore[misc]

    def _answer_path(self, case: Case, side: str) -> Path:
        return self.folder / "answers" / f"{'_'.join(map(str, case))}_{side}.npz"

    def _answer(self, case: Case, side: str) -> Answer:
        with np.load(self._answer_path(case, side)) as stored:
            return Answer(**stored)

    def record(self, case: Case, side: str, row: dict[str, Any], answer: Answer) -> None:
        with atomically(self._answer_path(case, side)) as draft:
            np.savez(draft, **answer._asdict())
        assert self.about is not None
        best = {name: max(rates[name] for rates in self.about["rates"].values()) for name in (case.precision, "bytes")}
        parts = row["flops"] / best[case.precision], row["cache_bytes"] / best["bytes"]
        least_seconds = sum(parts) if self.accelerated else max(parts)  # an accelerator's kernels do not overlap
        self._put(case, side, row | {"roofline_share": least_seconds / row["median_seconds"]})

    def record_failure(self, case: Case, side: str, error: BaseException) -> None:
        self._put(case, side, {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"})

    def _put(self, case: Case, side: str, row: dict[str, Any]) -> None:
        """The case's peers are compared anew, since our own row may be the one that changed."""
        rows = self.rows()
        row = rows[case, side] = dict.fromkeys(_COLUMNS) | case._asdict() | {"side": side} | row
        for (other, peer), theirs in rows.items():
            if other == case and peer != OURS and theirs["per_second"]:
                theirs |= self._compared(case, peer, rows.get((case, OURS), {}).get("per_second"), theirs["per_second"])
        table = pd.DataFrame(rows.values(), columns=_COLUMNS)
        write_text(self.folder / "speed.csv", table.to_csv(index=False, float_format="%.6g"))
        outcome = row["error"] or f"{row['per_second']:,.1f} {row['unit']} a second ({row['setting']})"
        print(*case, f"{side}: {outcome}", flush=True)

    def _compared(self, case: Case, peer: str, our_rate: float | None, their_rate: float) -> dict[str, Any]:
        if not our_rate:
            return {"wmjax_ratio": None, "agreement": None, "error": None}
        share = agreement(self._answer(case, OURS), self._answer(case, peer))
        agrees = share >= LEAST_AGREEMENT[case.precision]
        return {
            "wmjax_ratio": our_rate / their_rate if agrees else None,
            "agreement": share,
            "error": None if agrees else f"disagrees with wmjax: {share:.1%} of the answers match",
        }
