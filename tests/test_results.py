"""Files and result folders survive full disks, interruptions and other runs."""

import functools
import json
import os
from pathlib import Path

import filelock
import pandas as pd
import pytest

import wmjax as wm
from wmjax.files import atomically, write_text
from wmjax.report import figures, runner
from wmjax.report.runner import run_all, run_experiment

NAME = Path(__file__).stem


def experiment(study):
    return wm.report.Finding(pd.DataFrame({"value": [study.protocol.seed]}), figures.Figure(figsize=(1, 1)))


def measure_only_stress(monkeypatch):
    monkeypatch.setattr(runner, "measure_into", functools.partial(runner.measure_into, only=["stress"]))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(taxi, tmp_path):
    run_experiment(experiment, wm.Study(taxi), tmp_path)
    return tmp_path


def test_an_edited_file_is_neither_reused_nor_replaced_without_overwrite(taxi, tmp_path, capsys, monkeypatch):
    measure_only_stress(monkeypatch)
    study = wm.Study(taxi, wm.Protocol(budget=0.01))
    run_all([experiment], study, tmp_path)
    (tmp_path / "indicators.pdf").write_text("typeset by the user")
    run_all([experiment], study, tmp_path)
    assert "already finished" in capsys.readouterr().err
    written = contents(tmp_path)
    for name in (f"{NAME}.csv", f"{NAME}.png", "indicators.tex", "index.html"):
        (tmp_path / name).write_bytes(b"mine")
        with pytest.raises(wm.InputError, match=f"{name}: was edited"):
            run_all([experiment], study, tmp_path)
        assert contents(tmp_path) == written | {name: b"mine"} and not capsys.readouterr().err
        (tmp_path / name).write_bytes(written[name])
    (tmp_path / "index.html").write_bytes(b"mine")
    run_all([experiment], study, tmp_path, overwrite=True)
    assert contents(tmp_path).keys() == written.keys() and contents(tmp_path)["index.html"] == written["index.html"]


def test_an_index_of_the_users_is_refused(taxi, folder):
    (folder / "index.html").write_text("mine")
    with pytest.raises(wm.InputError, match=r"index\.html that no experiment wrote"):
        run_all([experiment], wm.Study(taxi), folder)


def test_an_edit_made_during_the_work_is_kept(taxi, folder):
    def edited_meanwhile(study):
        (folder / f"{NAME}.csv").write_text("mine")
        return experiment(study)

    (folder / f"{NAME}.png").unlink()
    run_experiment(edited_meanwhile, wm.Study(taxi), folder)
    assert [path.read_text() for path in folder.glob(f"*/{NAME}.csv")] == ["mine"]
    assert (folder / f"{NAME}.csv").read_text() == "value\n0\n"


def test_a_run_that_stopped_while_its_files_moved_is_not_taken_for_finished_or_edited(taxi, folder, monkeypatch):
    study, replace = wm.Study(taxi, wm.Protocol(seed=1)), Path.replace

    def stop_at_the_picture(source, target):
        if target == folder / f"{NAME}.png":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_at_the_picture)
        run_experiment(experiment, study, folder, overwrite=True)
    assert not runner.files_of(folder, NAME)
    run_experiment(experiment, study, folder)
    assert len(runner.files_of(folder, NAME)) == 3 and contents(folder)[f"{NAME}.csv"] == b"value\n1\n"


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
        (lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3})), "format 3 is newer"),
        (lambda path: path.write_text(path.read_text().replace("float32", "bfloat16")), "was altered"),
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
