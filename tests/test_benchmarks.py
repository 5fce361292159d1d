"""The benchmarks run, their sides do the same work, and a side that does not is caught."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import wmjax as wm
from experiments.benchmarks import checks, inputs, weights
from experiments.benchmarks.cases import SIDES
from experiments.benchmarks.compare import compare
from experiments.benchmarks.processes import here
from experiments.benchmarks.results import LEAST_AGREEMENT
from experiments.benchmarks.workloads import NOTHING, Answer, Shape, Workload, agreement
from wmjax.cli import run_script
from wmjax.training import held_out_kl

from .builders import python

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def benchmark(out, flags):
    quick = "--shapes tiny --rides 64 --seconds 0.001 --one-process"
    run_script(compare, ["--out", str(out), *f"{quick} {flags}".split()])
    return speeds(out)


def speeds(out):
    return pd.read_csv(out / "speed.csv").set_index(["workload", "size", "precision", "side"]).sort_index()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("benchmark")
    benchmark(out, "--peers transformers hand-written --precisions float32 bfloat16")
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def test_every_side_gives_our_answer(finished):
    rows = speeds(finished)
    peers, ours = rows.drop("wmjax", level="side"), rows.xs("wmjax", level="side")
    assert (len(ours), len(peers)) == (7, 10)
    assert rows.error.isna().all() and (rows.roofline_share > 0).all() and (peers.agreement >= 0.95).all()
    for (*case, _), peer in peers.iterrows():
        assert peer.wmjax_ratio == pytest.approx(ours.per_second[tuple(case)] / peer.per_second, rel=1e-4)
    assert rows.flops["rides", 64, "float32"].nunique() == 1  # sampled rides too are equally long on every side
    ratio = peers.wmjax_ratio["repair", 64, "float32", "transformers"]
    assert f"| **{ratio:.2f}** transformers |" in (finished / "speed.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("side", "workloads"),
    [("ctranslate2", "rides"), ("compiled", "teleports"), ("transformer-lens", "rides patching attribution")],
)
def test_so_do_the_optional_sides(out, side, workloads):
    if not importlib.util.find_spec(SIDES[side].package) or (side == "compiled" and not shutil.which("g++")):
        pytest.skip(f"{side} is not installed")
    rows = benchmark(out, f"--peers {side} --workloads {workloads}").xs(side, level="side")
    assert len(rows) == len(workloads.split()) and (rows.agreement > 0.99).all()


def test_a_second_run_makes_only_the_missing_rows(out, capsys, monkeypatch):
    before, missing = speeds(out), ("teleports", 64, "float32", "hand-written")
    before.drop(missing).to_csv(out / "speed.csv")
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "ctranslate2" else find_spec(name))
    after = benchmark(out, "--workloads teleports --peers hand-written ctranslate2")
    assert "ctranslate2 is skipped: ctranslate2 is not installed" in capsys.readouterr().out
    assert after.agreement[missing] > 0.99
    pd.testing.assert_series_equal(after.per_second.drop(missing), before.per_second.drop(missing))

    about = json.loads((out / "machine.json").read_text())
    (out / "machine.json").write_text(json.dumps(about | {"versions": {"jax": "0.1"}}))
    with pytest.raises(SystemExit, match="holds a run with other versions"):
        benchmark(out, "--workloads teleports --peers hand-written")


def test_a_peer_that_skips_a_block_is_an_error_in_each_of_its_rows(out, monkeypatch):
    from experiments.benchmarks.peer_hand_written import HandWritten

    run_block = HandWritten._run_block
    monkeypatch.setattr(
        HandWritten, "_run_block", lambda self, index, h, *rest: h + 0 if index else run_block(self, index, h, *rest)
    )
    with pytest.raises(SystemExit, match=r"an error: 5$"):
        benchmark(out, "--peers hand-written --again hand-written --precisions float32 bfloat16")
    wrong = speeds(out).xs("hand-written", level="side")
    assert wrong.error.str.startswith("disagrees").all() and wrong.wmjax_ratio.isna().all()
    assert (out / "speed.md").read_text(encoding="utf-8").count("| error |") == 5


def test_a_side_that_cannot_load_leaves_error_rows_that_the_next_run_retries(out, monkeypatch):
    flags = "--peers hand-written --workloads teleports"
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"an error: 1$"):
        patch.setattr("experiments.benchmarks.peer_hand_written.HandWritten", lambda *_: 1 / 0)
        benchmark(out, f"{flags} --again hand-written")
    assert speeds(out).error.dropna().tolist() == ["ZeroDivisionError: division by zero"]
    assert benchmark(out, flags).error.isna().all()


def test_a_ride_is_compared_up_to_its_first_difference():
    ours = Answer(np.array([[1, 2, 3, 8], [4, 8, NOTHING, NOTHING]]), np.ones((2, 4)))
    assert agreement(ours, ours) == 1
    assert agreement(ours, ours._replace(actions=np.array([[1, 5, 5, 5], [4, 8, NOTHING, NOTHING]]))) == 3 / 4
    assert agreement(ours, ours._replace(actions=np.array([[1, 2, 3, 8], [4, 8, 8, 8]]))) == 6 / 7
    assert agreement(ours, ours._replace(values=1.01 * ours.values)) < min(LEAST_AGREEMENT.values())


@pytest.mark.parametrize("side", ["transformers", "hand-written"])
def test_the_demo_is_the_same_model_as_a_llama(demo, tmp_path, side):
    arch, tokens = demo.model.arch, np.array([[20, 300, 1, 3, 3, 0]])
    weights.save_as_llama(demo.model, tmp_path)
    shape = Shape(arch.n_layers, arch.width, arch.n_heads, arch.mlp_width, arch.vocabulary, rotary=True)
    (tmp_path / "shape.json").write_text(json.dumps(dataclasses.asdict(shape)))
    peer = here(*SIDES[side][:2], "demo", tmp_path)
    peer.use("float32")
    theirs = peer.forward(torch.tensor(tokens, device=peer.head.device))[0] @ peer.head.T
    (ours,) = wm.read(demo.unfenced(), wm.Rides.of(tokens), [wm.activations().at_logits()])
    np.testing.assert_allclose(theirs.cpu(), ours[:, -1], atol=1e-3)


def test_the_training_benchmarks_peer_has_our_size_and_our_measure_of_kl(town, tmp_path):
    from experiments.benchmarks import ours_training, peer_training

    wm.save_world(town, tmp_path / "town")
    task = ours_training.prepare(tmp_path / "town", tmp_path, seconds=0.1)
    model, words = peer_training._model(task), [*wm.MOVES, "end", *town.ids]
    assert model.num_parameters() == pytest.approx(task.parameters, rel=0.1)
    model.save_pretrained(tmp_path / "hf")
    (tmp_path / "hf/vocab.json").write_text(json.dumps({word: row for row, word in enumerate(words)}))
    taxi = wm.import_model(tmp_path / "hf", town, longest_walk=task.tokens.shape[1] - 3)
    assert peer_training._kl(model, task) == pytest.approx(
        held_out_kl(taxi, taxi.walks(512, split="held_out")), rel=1e-4
    )


def test_the_grids_of_heads_are_those_of_plain_hooks(finished, tmp_path):
    inputs.prepare("tiny", {"patching": 32}, tmp_path / "tiny")
    rides = Workload.load(tmp_path / "tiny/patching.npz")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tiny")

    def metric(shares):
        """The counterfactuals are the batch's second half, and give each head of the first its share of theirs."""

        def patch(share, module, x):
            own, donated = x[0].chunk(2)
            return torch.cat([own.lerp(donated, share.repeat_interleave(8)), donated])

        with contextlib.ExitStack() as hooks:
            for block, share in zip(model.transformer.h, shares.view(2, 2), strict=True):
                hooks.enter_context(block.attn.c_proj.register_forward_pre_hook(functools.partial(patch, share)))
            logits = model(torch.tensor(np.concatenate([rides.tokens, rides.others]))).logits[:32, -1]
        return (logits[:, 0] - logits[:, 1]).mean()

    expected = {
        "patching": torch.stack([metric(one) - metric(0 * one) for one in torch.eye(4)]).detach(),
        "attribution": torch.autograd.functional.jacobian(metric, torch.zeros(4)),
    }
    for workload, grid in expected.items():
        with np.load(finished / f"answers/{workload}_tiny_32_float32_wmjax.npz") as ours:
            np.testing.assert_allclose(ours["values"], grid.view(2, 2), atol=1e-5)
        assert grid.abs().min() > 1e-4


def test_the_command_for_a_gpu_runs_from_end_to_end(tmp_path):
    briefly = "--shapes", "tiny", "--seconds", 0.001, "--budget", 0.01, "--only", "stress", "compass"
    briefly += "--peers", "hand-written", "transformers"
    python("-m", "experiments.accelerator", "--out", tmp_path, *briefly)
    rows, passes = speeds(tmp_path), pd.read_csv(tmp_path / "checks.csv").passes
    assert len(rows) == 12 and rows.error.isna().all() and rows.wmjax_ratio.count() == 8
    assert len(passes) == 21 and passes.all() and (pd.read_csv(tmp_path / "seconds.csv").seconds > 0).all()


def test_its_checks_notice_a_wrong_answer_and_one_that_does_not_repeat():
    sound = dict.fromkeys(checks.TOLERANCES, np.ones((4, 2))) | {"teleports": np.arange(4)}
    first = sound | {"logits": sound["logits"] + 1e-3, "teleports": np.array([0, 1, 2, 2])}
    second = first | {"sums by intersection": first["sums by intersection"] + 1e-7}
    failed = checks.compared(sound, first, second).query("not passes")
    assert list(failed.check) == ["logits", "teleports", "sums by intersection"]
