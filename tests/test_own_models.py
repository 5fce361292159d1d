"""A user's architecture is measured, and `check_model` finds each way of breaking the interface."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import wmjax as wm
from wmjax.model import Pytree, static

from .builders import blocks

LEAKS = "time", "rides", "cache", "fork", "first", "head", "attn_out", "mlp_out", "nan"


class Broken(Pytree):
    """Block 2 has the fault. Leaks are data, so that they share one compilation; `fault` fails before any."""

    words: np.ndarray
    leaks: dict
    fault: str = static(default="")
    n_layers, width, n_heads, context, vocabulary = 2, 4, 1, 16, 200

    def prepare(self, goals):
        return None if self.fault == "prepare" else self

    def embed(self, state):
        return self.words[state.token].astype("bfloat16" if self.fault == "dtype" else "float32")

    def block(self, layer, h, state, attend, tap):
        fault, leak = self.fault * (layer == 2), {name: size * (layer == 2) for name, size in self.leaks.items()}
        padded = (~state.live).any(axis=1)[:, None, None]  # of the check's passes, only the fork has padding
        heads = h if fault == "heads" else (h + leak["fork"] * padded)[:, :, None]
        for _ in range({"no attend": 0, "attends twice": 2}.get(fault, 1)):
            heads = attend(heads, heads, heads)
        if fault == "raises":
            h = h.reshape(7, -1)
        for site in {"no tap": ["attn_out"], "site": ["resid_post"]}.get(fault, ["attn_out", "mlp_out"]):
            h += jnp.where(leak.get(site, 0), 0, tap(site, heads[:, :, 0]))
        h += leak["time"] * h.mean(axis=1, keepdims=True) + leak["rides"] * h.mean(axis=0)
        h += leak["cache"] * jnp.arange(h.shape[1])[:, None] + jnp.where(leak["nan"], jnp.nan, 0)
        return h[..., :3] if fault == "narrow" else h

    def unembed(self, h, first=None):
        logits = (h + self.leaks["head"] * h.mean()) @ self.words.T + self.leaks["first"] * (first is not None)
        return logits if self.fault == "first" else logits[..., :first]


class TracedSize(Broken):
    n_layers: int = 2


class Named(Broken):
    name: str = "mine"


def broken(town, leak=None, fault="", kind=Broken, **members):
    words = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    kind = type("Changed", (kind,), members) if members else kind
    return wm.Taxi(kind(words, {name: np.float32(0.1 * (name == leak)) for name in LEAKS}, fault), town, 9)


def test_the_documented_model_is_measured(tmp_path):
    names = {}
    exec("".join(blocks("docs/models.md", "python")), names)
    table = wm.report.measure_into(tmp_path, [wm.Study(names["taxi"], wm.Protocol(budget=0.05))], only=["legal"])
    (row,) = json.loads((tmp_path / "indicators.json").read_text())
    assert row["model"] == "parallel" and row["n"] > 30 and table.value[0] == names["table"].value[0] < 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"embed": None}, "no method embed"),
        ({"kind": TracedSize}, r"n_layers: must be a Python integer .* static\(\)"),
        ({"kind": Named}, "model.name is no array"),
        ({"width": property(lambda self: self.missing)}, "width: raised AttributeError"),
        ({"n_heads": 3}, "does not split"),
        ({"vocabulary": 50}, "this world needs"),
        ({"context": 8}, "cannot hold a pair and 9 moves"),
        ({"fault": "prepare"}, "prepare: returned NoneType"),
        ({"fault": "dtype"}, "layer 0 .* bfloat16, not float32"),
        ({"fault": "heads"}, r"layer 2 .* query given to attend has shape \(5, 12, 4\)"),
        ({"fault": "no attend"}, "layer 2 .* attend 0 times"),
        ({"fault": "attends twice"}, "layer 2 .* attend 2 times"),
        ({"fault": "no tap"}, "layer 2 .* tap at mlp_out 0 times"),
        ({"fault": "site"}, "layer 2 .* the site 'resid_post'"),
        ({"fault": "narrow"}, "layer 2 .* output has shape"),
        ({"fault": "raises"}, "layer 2 .* raised "),
        ({"fault": "first"}, "unembed: its output for first=8 has shape"),
        ({"leak": "nan"}, "layer 2 .* not finite"),
        ({"leak": "first"}, "unembed: first=9 does not give"),
        ({"leak": "head"}, "unembed: .* other vectors"),
        ({"leak": "attn_out"}, "layer 2 .* ignores what tap returns at attn_out"),
        ({"leak": "mlp_out"}, "layer 2 .* ignores what tap returns at mlp_out"),
        ({"leak": "rides"}, "layer 2 .* other rides"),
        ({"leak": "time"}, "layer 2 .* later tokens"),
        ({"leak": "cache"}, r"layer 2 .* \(drive\) differs"),
        ({"leak": "fork"}, r"layer 2 .* \(fork and branch\) differs"),
    ],
)
def test_a_broken_model_is_refused(town, changes, message):
    with pytest.raises(wm.InputError, match=f"^model: .*{message}"):
        wm.check_model(broken(town, **changes))


def test_what_is_no_model_or_no_taxi_is_refused(town):
    with pytest.raises(wm.InputError, match="object is not a pytree"):
        wm.check_model(wm.Taxi(object(), town, 9))
    with pytest.raises(wm.InputError, match="expected a Taxi"):
        wm.check_model(broken(town).model)
