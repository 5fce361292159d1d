"""The explorer's page, in headless Chromium."""

import json
import re

import numpy as np
import pytest

import wmjax as wm
from wmjax.measures.failure import meanings
from wmjax.report.explorer.page import render

from .builders import random_automaton
from .pages import centre, faint_text, is_dark, lies_in, scrolls_sideways, window

pytestmark = pytest.mark.slow
HOSTILE = "</script><img/src=x/onerror=document.title='hacked'>"


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


@pytest.fixture(scope="module")
def file(demo, tmp_path_factory):
    path = tmp_path_factory.mktemp("explorer") / "rides.html"
    wm.report.explore(wm.Study(demo, wm.Protocol(budget=0.1)), path, pairs=wm.Rides.between([5, 9], [200, 30]))
    return path


@pytest.fixture(scope="module")
def data(file):
    return data_of(file)


@pytest.fixture
def at_ride(visit, file, data):
    """The page at the first ride that has what is asked for, and that ride."""

    def opened(wanted, **options):
        number, ride = next((number, ride) for number, ride in enumerate(data["rides"], 1) if wanted(ride))
        return visit(file, f"#ride={number}", **options), ride

    return opened


def taxi_at(page, pane=0):
    return int(page.locator("#maps .taxi").nth(pane).get_attribute("data-node"))


def steps_of(locator):
    return sorted(int(step) for step in locator.evaluate_all("marks => marks.map((mark) => mark.dataset.step)"))


def goes_on_repaired(ride):
    return "repaired" in ride and len(ride["repaired"]["node"]) > len(ride["node"])


def test_the_page_is_small_and_holds_the_pairs_and_every_test(file, data):
    assert file.stat().st_size < 10_000_000 and len(data["rides"]) == 202
    assert [(ride["node"][0], ride["goal"]) for ride in data["rides"][:2]] == [(5, 200), (9, 30)]
    assert {ride["test"] for ride in data["rides"]} == {"your pairs", "stress", "detour", "compression"}
    failed = [ride for ride in data["rides"] if "repaired" in ride]
    assert all(ride["repaired"]["node"][: len(ride["node"])] == ride["node"] for ride in failed)
    assert sum(map(goes_on_repaired, failed)) > 0.6 * len(failed) > 20
    assert all(abs(sum(chances) - 1000) <= 5 for ride in data["rides"] for chances in ride["model"])


def test_names_stay_text(visit, data, tmp_path):
    about = data["about"] | {"model": HOSTILE, "edits": [HOSTILE], "recipe": HOSTILE}
    marked_up = data | {"ids": [name + HOSTILE for name in data["ids"]], "about": about}
    (path := tmp_path / "rides.html").write_text(render(marked_up), encoding="utf-8")
    page = visit(path, "#ride=<img/src=x>")
    assert page.text_content("#model") == HOSTILE and HOSTILE in page.text_content("#position")
    assert page.locator("img").count() == 0 and page.title() == f"Rides of {HOSTILE}"


def test_the_open_ride_is_explained_in_place_and_every_term_in_the_guide(at_ride):
    page, ride = at_ride(lambda ride: ride.get("kind") == "fatal slip" and ride["test"] == "stress")
    story = page.text_content("#story")
    assert meanings.TESTS["stress"] in story and meanings.CLASSES["fatal slip"] in story
    assert meanings.REPAIRS[ride["repaired"]["repair"]] in story and "is told the true intersection" in story
    page.click("#help")
    every = meanings.TESTS | meanings.OUTCOMES | meanings.CLASSES | meanings.REPAIRS
    assert page.is_visible("#guide") and all(
        name + words in page.text_content("#guide") for name, words in every.items()
    )
    page.keyboard.press("Escape")
    assert not page.is_visible("#guide")


def test_filters_lead_to_a_failure_beside_its_repair(visit, file, data):
    page, wanted = visit(file), {"test": "detour", "outcome": "illegal", "kind": "full corruption"}
    for name, value in wanted.items():
        page.select_option(f"[name={name}]", value)
    matching = [ride for ride in data["rides"] if wanted.items() <= ride.items()]
    assert page.locator("#rides li").count() == len(matching) > 0
    page.click("#rides button")
    ride, failed = matching[0], page.locator("#maps figure").first
    marked = [int(failed.locator(name).get_attribute("data-node")) for name in (".taxi", ".decoded", ".wrong")]
    assert marked == [ride["node"][-1], ride["wrong"][-1], ride["wrong"][-1]]
    shown = page.locator("tr.taken.no-street td").all_text_contents()
    assert shown[0] == f"{ride['model'][-1][ride['next_token'][-1]] / 10:.1f}" and shown[2] in "·–"
    assert page.locator("#maps figure").count() == 2
    page.keyboard.press("r")
    assert page.locator("#maps figure").count() == 1


def test_a_second_route_ends_where_the_first_does_and_its_chances_are_the_models(demo, data):
    rides = [ride for ride in data["rides"] if ride["test"] == "compression"]
    tokens = np.full((len(rides), 64), wm.END)
    for row, ride in zip(tokens, rides, strict=True):
        route, given = ride["second"]["node"], ride["given"]
        assert len(route) == given + 1 and route[-1] == ride["node"][given] and route != ride["node"][: given + 1]
        moves = [demo.world.next_node[route[step]].tolist().index(route[step + 1]) for step in range(given)]
        words = [9 + route[0], 9 + ride["goal"], *moves, *(token for token in ride["next_token"][given:] if token >= 0)]
        row[: len(words)] = words
    logits = np.asarray(demo.model(tokens), float)
    chances = np.take_along_axis(
        np.exp(logits) / np.exp(logits).sum(2, keepdims=True), np.roll(tokens, -1, 1)[..., None], 2
    )
    for ride, expected in zip(rides, chances[:, 1:, 0], strict=True):
        second, given = ride["second"], ride["given"]
        np.testing.assert_allclose(second["chance"][given:], expected[given : len(second["chance"])], rtol=0.06)
        rejected = [step for step in range(given, len(second["chance"])) if expected[step] <= 0.01]
        assert second["rejected"] == min(rejected, default=None)


def test_a_compression_ride_shows_both_routes_and_the_rejected_move(at_ride):
    page, ride = at_ride(lambda ride: ride.get("second", {}).get("rejected"))
    first, rejected = page.locator("#maps figure").first, ride["second"]["rejected"]
    assert [first.locator(name).get_attribute("d").count("L") for name in (".given", ".second")] == [ride["given"]] * 2
    assert int(first.locator(".rejected").get_attribute("data-node")) == ride["node"][rejected]
    assert f"after move {rejected}" in page.text_content("#story") and page.is_visible("#timeline .rejected")


def test_every_forced_move_is_marked_on_the_map_the_timeline_and_the_table(at_ride):
    def forced(ride):
        return [step for step in range(len(ride["node"]) - 1) if ride["next_token"][step] != ride["top"][step]]

    def drives_a_forced_street_again(ride):
        return len({tuple(ride["node"][step : step + 2]) for step in forced(ride)}) < len(forced(ride))

    page, ride = at_ride(lambda x: x["test"] == "detour" and "repaired" not in x and drives_a_forced_street_again(x))
    assert steps_of(page.locator("#maps .forced")) == steps_of(page.locator("#timeline .forced")) == forced(ride)
    assert len({centre(mark) for mark in page.locator("#maps .forced").all()}) == len(forced(ride))
    assert not page.locator("#maps .forced ~ .route").count()  # none is painted over
    page.keyboard.press("Home")
    for step in range(forced(ride)[1] + 1):
        assert ("forced" in page.text_content("tr.taken")) == (step in forced(ride))
        page.keyboard.press("ArrowRight")


def test_a_move_against_a_one_way_street_is_named_and_the_street_has_an_arrow(at_ride, demo):
    def wrong_way(ride):
        return (
            ride["outcome"] == "illegal"
            and ride["node"][-1] in demo.world.next_node[:, (ride["next_token"][-1] + 4) % 8]
        )

    page, ride = at_ride(wrong_way)
    source, _, target = demo.world.streets()
    meeting = demo.world.one_way() & ((source == ride["node"][-1]) | (target == ride["node"][-1]))
    assert "against a one-way street" in page.text_content("#story")
    assert page.locator("#maps .exits").first.get_attribute("d").count("M") == meeting.sum() > 0
    for _ in range(2):
        page.keyboard.press("+")
    assert page.locator("#maps .one-way").first.get_attribute("d").count("M") > 10


def test_the_address_follows_the_page_and_back_and_reload_follow_the_address(visit, file, data):
    page = visit(file, permissions=["clipboard-read", "clipboard-write"])
    page.click('[data-ride="11"]')
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    page.click("#link")
    page.locator("#notice", has_text="is copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == page.url == f"{file.as_uri()}#ride=12&step=2"
    page.click('[data-ride="18"]')
    page.reload()
    assert page.text_content("#title").startswith("Ride 19")
    page.go_back()
    page.locator("#title", has_text="Ride 12").wait_for()
    assert taxi_at(page) == data["rides"][11]["node"][2]


@pytest.mark.parametrize("address", ["#ride=203", "#ride=0", "#ride=two", "#ride=3&step=999", "#ride=3&step=-1"])
def test_a_bad_address_is_said(visit, file, address):
    assert f"“{address.rpartition('=')[2]}”" in visit(file, address).inner_text("#notice")


def test_the_panels_name_their_ride_and_a_key_returns_to_the_failure(at_ride):
    def later_slips(ride):
        return [step for step, slip in enumerate(ride["repaired"]["slip"]) if slip and step >= len(ride["node"]) - 1]

    page, ride = at_ride(lambda ride: goes_on_repaired(ride) and later_slips(ride))
    assert page.text_content("#showing") == f"The ride as driven, after {len(ride['node']) - 1} moves"
    page.keyboard.press("End")
    assert page.text_content("#showing").startswith("The repaired ride") and page.is_visible(".repaired.showing")
    assert taxi_at(page, 1) == ride["repaired"]["node"][-1]
    assert sorted(set(steps_of(page.locator(".slipping.repaired")))) == later_slips(ride)
    page.keyboard.press("f")
    assert page.text_content("#showing") == f"The ride as driven, after {len(ride['node']) - 1} moves"


def test_zoom_is_about_the_pointer_and_bounded_and_the_view_follows_the_taxi(at_ride):
    page, ride = at_ride(lambda ride: ride["test"] == "stress" and ride["outcome"] == "arrived")
    taxi, origin, canvas = (page.locator(f"#maps {name}") for name in (".taxi", ".origin", ".canvas"))
    fitted = centre(taxi), centre(origin)

    def apart_after(wheel):
        page.mouse.wheel(0, wheel)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return np.linalg.norm(np.subtract(centre(taxi), centre(origin)))

    page.mouse.move(*fitted[0])
    before = apart_after(0)
    assert apart_after(-500) == pytest.approx(np.e * before, rel=0.01) and centre(taxi) == pytest.approx(
        fitted[0], abs=3
    )
    assert apart_after(-5000) == pytest.approx(apart_after(-5000))
    page.keyboard.press("Home")
    for _ in ride["node"]:
        assert lies_in(taxi.bounding_box(), canvas.bounding_box())
        page.keyboard.press("ArrowRight")
    assert apart_after(9000) == pytest.approx(apart_after(9000)) and apart_after(0) > before / 20
    page.click("#fit")
    assert (centre(taxi), centre(origin)) == fitted
    page.mouse.move(*fitted[0])
    page.mouse.down()
    page.mouse.move(fitted[0][0] + 30, fitted[0][1] + 20, steps=5)
    assert centre(taxi) == pytest.approx((fitted[0][0] + 30, fitted[0][1] + 20), abs=3)


def test_every_illegal_move_is_in_sight_as_its_ride_opens(visit, file, data):
    boxes = visit(file).evaluate("""() => [...document.querySelectorAll("#rides button")].flatMap((button) => {
        document.getElementById("rides").onclick({target: button});
        const canvas = document.querySelector("#maps .canvas"), mark = canvas.querySelector(".illegal, .no-move");
        return mark ? [[mark, canvas].map((node) => node.getBoundingClientRect().toJSON())] : [];
    })""")
    assert len(boxes) == sum(ride["outcome"] == "illegal" for ride in data["rides"])
    screen = {"x": 0, "y": 0, "width": 1280, "height": 720}
    assert all(lies_in(mark, canvas) and lies_in(canvas, screen) for mark, canvas in boxes)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast_in_both_themes(at_ride, scheme):
    page, _ = at_ride(lambda ride: "second" in ride and goes_on_repaired(ride), color_scheme=scheme)
    assert not faint_text(page) and is_dark(page) == (scheme == "dark")
    page.click("#theme")
    page.keyboard.press("End")
    page.click("#help")
    assert not faint_text(page) and is_dark(page) == (scheme == "light")


def test_keys_do_the_usual_in_menus_buttons_and_the_list(visit, file, data):
    page, route = visit(file, "#ride=3&step=5"), data["rides"][2]["node"]
    page.select_option("[name=test]", "stress")
    page.press("[name=test]", "ArrowLeft")
    assert page.input_value("[name=test]") == "stress" and taxi_at(page) == route[4]
    page.press("#forward", "Space")
    assert page.text_content("#play") == "Play" and taxi_at(page) == route[5]
    page.click("#timeline", position={"x": 1, "y": 40})
    assert taxi_at(page) == route[0]
    page.keyboard.press("Space")
    page.locator("#depth", has_text=re.compile("move [1-9]")).wait_for()
    page.press('[data-ride="2"]', "ArrowDown")
    assert page.get_attribute(":focus", "data-ride") == "3" and page.text_content("#play") == "Play"
    page.keyboard.press("Space")
    assert page.text_content("#play") == "Pause"
    page.keyboard.press("Tab")
    assert page.get_attribute(":focus", "id") == "previous-ride"
    page.press("[name=test]", "ArrowDown")
    assert page.input_value("[name=test]") == "detour"


def test_a_narrow_window_has_the_list_and_the_map_together(visit, file):
    page = visit(file, "#ride=3", width=640, height=800)
    assert all(lies_in(page.locator(part).bounding_box(), window(page)) for part in ("#rides", "#maps"))


def test_every_ride_draws_and_a_phone_needs_no_sideways_scrolling(visit, file):
    page = visit(file, "#ride=1", width=375, height=740)
    page.evaluate("""() => {
        for (let ride = 0; ride < 202; ride++) for (const key of ["Home", "End", "ArrowDown"])
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    }""")
    assert page.text_content("#title").startswith("Ride 202") and not scrolls_sideways(page)


@pytest.mark.usefixtures("short_work")
def test_the_command_shows_just_the_users_pairs_and_a_word_that_is_no_move(visit, command, town, tmp_path):
    arch = wm.Architecture("rotary", 9 + town.n_nodes, 2, 16, 1, 16, 32)
    wm.save(wm.Taxi(wm.Transformer.random(arch), town, 9), tmp_path / "untrained")
    wm.write_rides(tmp_path / "pairs.txt", wm.Rides.between(np.arange(8), np.arange(8) + 50), town)
    options = "--pairs", tmp_path / "pairs.txt", "--rides", 0, "--budget", 0.02, "--out", tmp_path / "rides.html"
    command("explore", tmp_path / "untrained", *options)
    rides = data_of(tmp_path / "rides.html")["rides"]
    number, ride = next((number, ride) for number, ride in enumerate(rides, 1) if ride["next_token"][-1] > wm.END)
    page = visit(tmp_path / "rides.html", f"#ride={number}")
    assert page.locator("#rides li").count() == 8 and page.locator("[name=test] option").count() == 2
    assert page.text_content("tr.taken th").startswith("no move") and page.locator("#maps .no-move").first.is_visible()
    assert float(page.text_content("tr.taken td")) > 50 and "no move" in page.text_content("#key")
    assert f"intersection {town.ids[ride['next_token'][-1] - 9]}," in page.text_content("#story")


@pytest.mark.usefixtures("short_work")
def test_an_edited_taxi_on_a_ring_has_a_page_without_the_tests_that_it_cannot_have(visit, tmp_path):
    angle, ahead = np.linspace(0, 2 * np.pi, 12, endpoint=False), np.full((12, 8), -1)
    ahead[np.arange(12), np.arange(12) % 8] = (np.arange(12) + 1) % 12
    ring = wm.World.build([f"n{k:02}" for k in range(12)], np.column_stack([np.cos(angle), np.sin(angle)]) / 99, ahead)
    planted = wm.Taxi.planted(ring).replace(held_out_percent=1)
    blank = wm.patch(vector=np.zeros(planted.model.width)).at(3).when({2})
    counts = wm.report.explore(
        wm.Study(planted.with_edits([blank]), wm.Protocol(budget=0.01)), tmp_path / "ring.html", rides=6
    )
    page, rides = visit(tmp_path / "ring.html"), data_of(tmp_path / "ring.html")["rides"]
    assert counts["rides"] == page.locator("#rides li").count() == 6
    assert "edited: patched at resid_post 3 at depths 2" in page.text_content("header")
    assert {len(ride["node"]) - 1 for ride in rides if ride["outcome"] == "illegal"} == {2}
    assert "No detour rides: at 1%" in page.text_content("nav") and "No compression rides" in page.text_content("nav")


@pytest.mark.usefixtures("short_work")
def test_an_automaton_is_drawn_as_a_graph_with_its_own_words(visit, tmp_path):
    world = wm.automaton(random_automaton(30, 10, 0.3).next_node, [*"abcdfghij", "<i>k"])
    planted = wm.Taxi.planted(world)
    blank = wm.patch(vector=np.zeros(planted.model.width)).at(3).when({2})
    study = wm.Study(planted.with_edits([blank]), wm.Protocol(budget=0.02))
    wm.report.explore(study, path := tmp_path / "automaton.html", rides=6)
    number, ride = next((n, x) for n, x in enumerate(data_of(path)["rides"], 1) if x["outcome"] == "illegal")
    page, here, move = visit(path, f"#ride={number}"), ride["node"][-1], world.moves[ride["next_token"][-1]]
    legal = [name for name, is_legal in zip(world.moves, world.legal[here], strict=True) if is_legal]
    pane = page.locator("#maps .canvas").first
    assert sorted(" ".join(pane.locator(".move-name").all_text_contents()).replace("↻", "").split()) == legal
    assert page.locator("#moves tbody s").all_text_contents() == [*sorted({*world.moves} - {*legal}), "no move"]
    assert f"It said {move}, which leads nowhere from {world.ids[here]}" in page.text_content("#story")
    assert lies_in(pane.locator(".wrong-name").bounding_box(), pane.bounding_box()) and not faint_text(page)
    assert "ompass" not in page.text_content("aside") and not re.search(r"\d k?m", pane.text_content())


@pytest.mark.usefixtures("short_work")
def test_a_map_of_manhattans_size(visit, tmp_path):
    taxi = wm.Taxi.planted(world := wm.island(4600), fault="far_wrong").replace(longest_walk=20)
    study = wm.Study(taxi, wm.Protocol(budget=0.005, most_rides=32))
    counts = wm.report.explore(study, tmp_path / "large.html", rides=1)
    page = visit(tmp_path / "large.html")
    assert world.n_nodes > 4400 and counts["illegal"] and counts["bytes"] < 2_000_000
    assert page.locator("#maps .streets").first.get_attribute("d").count("M") == world.n_streets
    canvas = page.locator("#maps .canvas").first.bounding_box()
    assert lies_in(page.locator("#maps .illegal").first.bounding_box(), canvas)
    page.keyboard.press("c")
    assert lies_in(page.locator("#maps .streets").first.bounding_box(), canvas)
    assert page.locator("#maps .one-way").first.get_attribute("d").count("M") < 100  # they would hide the city
