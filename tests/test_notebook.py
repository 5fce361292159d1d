"""What IPython's display protocol gets."""

import base64

import jax
import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.pytree import stack

PNG = b"\x89PNG"


def shown(value):
    return value._repr_mimebundle_(include=None, exclude=None)


def three_rides():
    rides = wm.Rides.of([[9, 10, 0, 8], [11, 12, 2, 8], [13, 14, 8, 8]], [4, 3, 3])
    return wm.Driven(rides, np.array([0, 2, 2]), np.array([1, 5, 7]), [], np.zeros(3, bool))


def test_each_result_has_its_view(taxi):
    driven = three_rides()
    assert shown(driven.rides) == {"text/plain": "3 rides\n#0 #1 N end\n#2 #3 E\n#4 #5 end"}
    assert "<td>illegal</td><td>2</td><td>66.7%</td>" in shown(driven)["text/html"]
    assert base64.b64decode(shown(taxi.world)["image/png"]).startswith(PNG)
    assert "image/png" in shown(wm.permutations(3))
    assert "3 layers of width 20" in shown(taxi)["text/plain"] and len(repr(taxi)) < 500
    assert "Taxi ideal" in shown(wm.Taxi.ideal(taxi.world, 9))["text/plain"]

    figure = wm.report.failure_map(driven, taxi.world, routes=0)
    np.testing.assert_allclose(figure.axes[0].collections[-1].get_offsets(), taxi.world.metres[[5, 7]] / 1000)
    assert figure._repr_png_().startswith(PNG)
    page = shown(wm.report.Finding(pd.DataFrame({"name": ["<b>"]}), figure))["text/html"]
    assert page.startswith('<img src="data:image/png') and "&lt;b&gt;" in page


def test_a_large_grid_shows_its_first_rows():
    axes, y = {"a": np.arange(50), "b": np.arange(7)}, np.arange(700.0).reshape(50, 7, 2)
    for values in ({"y": y}, {"y": y, "z": -y}):
        page = shown(wm.Grid(axes, values))["text/html"]
        assert page.count("<tr>") == 61 and "The first 60 of 350 rows" in page and "<td>8</td><td>3</td><td>118" in page


def test_traced_and_batched_values_still_show(taxi):
    def look(*values):
        for value in values:
            assert repr(value).startswith(type(value).__name__) and shown(value) == {}

    driven = three_rides()
    jax.eval_shape(look, taxi, taxi.world, driven, driven.rides)
    look(stack([taxi.world] * 2), stack([driven.rides] * 2), jax.eval_shape(lambda x: x, driven))
    assert "<td>illegal</td><td>4</td>" in shown(stack([driven] * 2))["text/html"]
