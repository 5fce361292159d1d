"""A folder's indicator table grows by models and rows, and by the tables of other folders."""

import dataclasses
import json

import pytest

import wmjax as wm
from wmjax.intervals import Estimate
from wmjax.measures import table
from wmjax.measures.indicator import Indicator
from wmjax.report import provenance
from wmjax.report.indicator_folder import measure_into

from .test_results import contents
from .test_seeds import run_of


@pytest.fixture(autouse=True)
def measured(monkeypatch):
    """Two quick rows that depend on the model, and a list of what was measured."""
    calls = []

    def measure(name):
        def rows(study):
            calls.append((study.taxi.card.name, name))
            value = 1 / (study.taxi.longest_walk + len(name))
            yield Indicator(name, Estimate(value, 0.0, 1.0, 7), "rides", 2, "chance", 0.01, {"extra": value})

        return rows

    monkeypatch.setattr(table, "MEASURES", {(name,): measure(name) for name in ("decode", "legal")})
    return calls


@pytest.fixture
def studies(taxi):
    return [wm.Study(run_of(taxi.replace(longest_walk=9 + seed), seed)) for seed in range(3)]


def tables(folder):
    return {name: text for name, text in contents(folder).items() if name.endswith(("csv", "md", "tex", "html"))}


def test_a_table_that_grew_equals_one_measured_at_once(studies, measured, tmp_path):
    measure_into(tmp_path / "whole", studies)
    measured.clear()
    measure_into(grown := tmp_path / "grown", studies[:1], only=["legal"])
    ragged = measure_into(grown, studies[1:2], only=["decode"])
    assert [*zip(ragged.model, ragged.indicator, strict=True)] == [("s0", "legal"), ("s1", "decode")] == measured
    assert measure_into(grown, studies[2:], only=["decode"]).seed_mean.isna().all()  # s0 has no such row yet
    whole = measure_into(grown, studies[::-1])
    assert len(measured) == len(set(measured)) == 6 and set(whole.seed_group) == {"s0, s1, s2"}
    assert tables(grown) == tables(tmp_path / "whole")
    (grown / "indicators.md").unlink()
    assert measure_into(grown, studies[:1]).value.tolist() == pytest.approx(whole.value.tolist())
    assert len(measured) == 6 and tables(grown) == tables(tmp_path / "whole")


def test_the_folders_of_a_job_array_merge_into_that_table(studies, measured, tmp_path, command):
    measure_into(tmp_path / "whole", studies)
    jobs = [([0], ["decode"]), ([0, 1], ["legal"]), ([1, 2], [])]
    for job, (models, only) in enumerate(jobs):
        measure_into(tmp_path / str(job), [studies[each] for each in models], only=only)
    measured.clear()
    command("merge", tmp_path / "0", tmp_path / "1", "--out", merged := tmp_path / "merged")
    assert len(json.loads(command("merge", tmp_path / "2", "--out", merged, "--json"))) == 6
    measure_into(merged, studies)
    assert not measured and tables(merged) == tables(tmp_path / "whole")


def test_jobs_may_call_their_models_alike_but_a_folder_keeps_its_own(studies, tmp_path):
    alike = [wm.Study(x.taxi.replace(card=dataclasses.replace(x.taxi.card, name="model"))) for x in studies[:2]]
    for job, study in enumerate(alike):
        measure_into(tmp_path / str(job), [study])
    merged = wm.report.merge_into(tmp_path / "merged", [tmp_path / "0", tmp_path / "1"])
    assert merged.model.tolist() == ["model (1)"] * 2 + ["model (2)"] * 2 and merged.value.nunique() > 2
    with pytest.raises(wm.InputError, match="other models or settings"):
        measure_into(tmp_path / "0", alike[1:])
    assert measure_into(tmp_path / "0", alike).model.equals(merged.model)


def test_other_settings_code_and_edits_are_refused(studies, measured, tmp_path, monkeypatch, refusal):
    measure_into(own := tmp_path / "own", studies[:1])
    before, taxi = contents(own), studies[1].taxi
    others = (
        wm.Study(taxi, wm.Protocol(budget=2)),
        wm.Study(taxi, pairs=wm.Rides.between([0], [1])),
        wm.Study(taxi.with_precision("bfloat16")),
    )
    for number, study in enumerate(others):
        with pytest.raises(wm.InputError, match="other models or settings"):
            measure_into(own, [study])
        measure_into(tmp_path / str(number), [study, dataclasses.replace(study, taxi=wm.Taxi.ideal(taxi.world))])
        assert "other models or settings" in refusal("merge", tmp_path / str(number), "--out", own)
    (tmp_path / "0/indicators.json").write_text("[]")
    assert "was edited" in refusal("merge", tmp_path / "0", "--out", tmp_path / "new")
    assert "holds no indicator table" in refusal("merge", tmp_path / "typo", "--out", tmp_path / "new")

    monkeypatch.setattr(provenance, "_SOURCE_SHA256", "later")
    measure_into(tmp_path / "later", studies[1:2])
    assert "another version" in refusal("merge", tmp_path / "later", "--out", own)
    with pytest.raises(wm.InputError, match="another version"):
        measure_into(own, studies[1:2])
    assert contents(own) == before and not (tmp_path / "new").exists()
    measured.clear()
    measure_into(own, studies[:2])
    assert len(measured) == 4
