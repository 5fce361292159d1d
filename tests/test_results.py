"""Files and result folders survive full disks, interruptions and other runs."""

import json
import os
from pathlib import Path

import filelock
import pandas as pd
import pytest

import wmjax as wm
from wmjax.files import atomically, write_text
from wmjax.report import figures
from wmjax.report.runner import run_all, run_experiment

NAME = Path(__file__).stem


def experiment(study):
    return wm.report.Finding(pd.DataFrame({"value": [study.protocol.seed]}), figures.Figure(figsize=(1, 1)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(taxi, tmp_path):
    run_experiment(experiment, wm.Study(taxi), tmp_path)
    return tmp_path


def test_another_precision_or_architecture_is_another_run(taxi, folder):
    before, arch = contents(folder), wm.Architecture(**vars(taxi.model.arch) | {"n_heads": 4})
    for other in (taxi.with_precision("bfloat16"), taxi.replace(model=taxi.model.replace(arch=arch))):
        with pytest.raises(wm.InputError, match="other models or settings"):
            run_all([experiment], wm.Study(other), folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "missing or damaged"),
        (lambda path: path.write_text(path.read_text()[:50]), "missing or damaged"),
        (lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2})), "format 2 is newer"),
    ],
)
def test_results_with_no_usable_record_are_left_alone(taxi, folder, spoil, message):
    spoil(folder / f"{NAME}.provenance.json")
    before = contents(folder)
    with pytest.raises(wm.InputError, match=message):
        run_experiment(experiment, wm.Study(taxi), folder)
    assert contents(folder) == before


def test_two_runs_do_not_write_one_result(taxi, folder):
    jobs = {
        NAME: lambda: run_experiment(experiment, wm.Study(taxi), folder, overwrite=True),
        "indicators": lambda: wm.report.measure_into(folder, [wm.Study(taxi)]),
    }
    for name, job in jobs.items():
        with filelock.FileLock(folder / f".{name}.lock"), pytest.raises(wm.InputError, match=f"another run of {name}"):
            job()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_overwrite_leaves_the_earlier_result(taxi, folder, monkeypatch, error):
    def fail(*arguments, **options):
        raise error

    before = contents(folder)
    monkeypatch.setattr(figures.Figure, "savefig", fail)
    with pytest.raises(type(error)):
        run_experiment(experiment, wm.Study(taxi, wm.Protocol(seed=1)), folder, overwrite=True)
    assert contents(folder) == before


def test_of_two_runs_that_make_one_folder_the_first_keeps_it(tmp_path):
    with pytest.raises(wm.InputError, match="another run has written"), atomically(tmp_path / "model") as draft:
        write_text(draft / "file", "second")
        write_text(tmp_path / "model/file", "first")
    assert len(list(tmp_path.iterdir())) == 1 and contents(tmp_path / "model") == {"file": b"first"}


def test_standard_output_that_is_a_file_is_added_to_in_order(capfd):
    os.write(1, b"before\n")
    write_text(Path("/dev/stdout"), "rides\n")
    os.write(1, b"after\n")
    assert capfd.readouterr().out == "before\nrides\nafter\n"
