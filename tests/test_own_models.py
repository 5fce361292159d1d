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
    """A model with a fault in block 2. Leaks are data, so that they share one compilation; `fault` fails before any."""

    sound: wm.Model
    leaks: dict
    fault: str = static(default="")

    def __getattr__(self, name):
        return getattr(self.sound, name)

    def prepare(self, goals):
        return None if self.fault == "prepare" else self

    def embed(self, state):
        return self.sound.embed(state).astype("bfloat16" if self.fault == "dtype" else "float32")

    def block(self, layer, h, state, attend, tap):
        if layer == 1:
            return self.sound.block(layer, h, state, attend, tap)
        leak = self.leaks
        padded = (~state.live).any(axis=1)[:, None, None, None]  # of the check's passes, only the fork has padding
        attends = {
            "": lambda q, k, v: attend(q, k, v + leak["fork"] * padded),
            "heads": lambda q, k, v: attend(q[:, :, 0], k, v),
            "no attend": lambda q, k, v: v,
            "attends twice": lambda q, k, v: attend(q, k, attend(q, k, v)),
            "raises": lambda q, k, v: v[:, :, 0].reshape(7, -1),
        }
        taps = {
            "": lambda site, x: jnp.where(leak[site], x, tap(site, x)),
            "no tap": lambda site, x: x if site == "mlp_out" else tap(site, x),
            "site": lambda site, x: tap("resid_post", x),
        }
        h = self.sound.block(layer, h, state, *(each.get(self.fault, each[""]) for each in (attends, taps)))
        h += leak["time"] * h.mean(axis=1, keepdims=True) + leak["rides"] * h.mean(axis=0)
        h += leak["cache"] * jnp.arange(h.shape[1])[:, None] + jnp.where(leak["nan"], jnp.nan, 0)
        return h[..., :3] if self.fault == "narrow" else h

    def unembed(self, h, first=None):
        logits = self.sound.unembed(h + self.leaks["head"] * h.max(), None if self.fault == "first" else first)
        return logits + self.leaks["first"] * (first is not None)


class TracedSize(Broken):
    n_layers: int = 2


class Named(Broken):
    name: str = "mine"


def broken(taxi, leak=None, fault="", kind=Broken, **members):
    kind = type("Changed", (kind,), members) if members else kind
    return taxi.replace(model=kind(taxi.model, {name: np.float32(0.1 * (name == leak)) for name in LEAKS}, fault))


@pytest.fixture(scope="module")
def page():
    """The names that docs/models.md leaves behind. Its model is checked inside a `Broken` with no fault."""
    names, check = {}, wm.check_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wm, "check_model", lambda taxi: check(broken(taxi)))
        exec("".join(blocks("docs/models.md", "python")), names)
    return names


def test_the_documented_model_is_measured(page, tmp_path):
    table = wm.report.measure_into(tmp_path, [wm.Study(page["taxi"], wm.Protocol(budget=0.05))], only=["legal"])
    (row,) = json.loads((tmp_path / "indicators.json").read_text())
    assert row["model"] == "parallel" and row["n"] > 30 and table.value[0] == page["table"].value[0] < 0.5
    shallower = page["taxi"].replace(model=page["taxi"].model.replace(n_layers=1))  # with the same weights
    with pytest.raises(wm.InputError, match="other models or settings"):
        wm.report.measure_into(str(tmp_path), [wm.Study(shallower, wm.Protocol(budget=0.05))], only=["legal"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"embed": None}, "no method embed"),
        ({"kind": TracedSize}, r"n_layers: must be a Python integer .* static\(\)"),
        ({"kind": Named}, "model.name is no array"),
        ({"width": property(lambda self: 1 // 0)}, "width: raised ZeroDivisionError"),
        ({"n_heads": 3}, "does not split"),
        ({"vocabulary": 50}, "this world needs"),
        ({"context": 8}, "cannot hold a pair and 9 moves"),
        ({"fault": "prepare"}, "prepare: returned NoneType"),
        ({"fault": "dtype"}, "layer 0 .* bfloat16, not float32"),
        ({"fault": "heads"}, r"layer 2 .* query given to attend has shape \(5, 12, 16\)"),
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
def test_a_broken_model_is_refused(page, changes, message):
    with pytest.raises(wm.InputError, match=f"^parallel: .*{message}"):
        wm.check_model(broken(page["taxi"], **changes))


def test_what_is_no_model_or_no_taxi_is_refused(town):
    with pytest.raises(wm.InputError, match="object is not a pytree"):
        wm.check_model(wm.Taxi(object(), town, 9))
    with pytest.raises(wm.InputError, match="expected a Taxi"):
        wm.check_model(wm.Taxi.planted(town).model)
