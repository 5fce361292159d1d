"""The explorer's page, in headless Chromium."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest

import wmjax as wm

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")]
HOSTILE = "</script><img/src=x/onerror=document.title='hacked'>"


@pytest.fixture(scope="module")
def file(demo, tmp_path_factory):
    """The demo, with markup for its name and in every intersection's id."""
    world = demo.world.replace(ids=tuple(name + HOSTILE for name in demo.world.ids))
    taxi = demo.replace(world=world, card=dataclasses.replace(demo.card, name=HOSTILE))
    path = tmp_path_factory.mktemp("explorer") / "rides.html"
    wm.report.explore(wm.Study(taxi, wm.Protocol(budget=0.1)), path, pairs=wm.Rides.between([5, 9], [200, 30]))
    return path


@pytest.fixture(scope="module")
def data(file):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', file.read_text(encoding="utf-8"))[1])


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, file):
    page, problems = browser.new_context(viewport={"width": 1366, "height": 768}, offline=True).new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
    page.goto(file.as_uri())
    yield page
    assert not problems


def test_the_page_is_small_and_holds_the_pairs_and_every_test(file, data):
    assert file.stat().st_size < 10_000_000 and len(data["rides"]) == 202
    assert [(ride["node"][0], ride["goal"]) for ride in data["rides"][:2]] == [(5, 200), (9, 30)]
    assert {ride["test"] for ride in data["rides"]} == {"your pairs", "stress", "detour", "compression"}
    failed = [ride for ride in data["rides"] if "repaired" in ride]
    assert all(ride["repaired"]["node"][: len(ride["node"])] == ride["node"] for ride in failed)
    assert sum(len(ride["repaired"]["node"]) > len(ride["node"]) for ride in failed) > 0.6 * len(failed) > 20


def test_names_stay_text(page):
    assert page.text_content("#model") == HOSTILE and HOSTILE in page.text_content("#position")
    assert page.locator("img").count() == 0 and page.title() == f"Rides of {HOSTILE}"


def test_filters_lead_to_a_failure_beside_its_repair(page, data):
    wanted = {"test": "detour", "outcome": "illegal", "kind": "full corruption"}
    for name, value in wanted.items():
        page.select_option(f"[name={name}]", value)
    matching = [ride for ride in data["rides"] if wanted.items() <= ride.items()]
    assert page.locator("#rides li").count() == len(matching) > 0
    page.click("#rides button")
    ride, (failed, repaired) = matching[0], page.locator("#maps figure").all()
    marked = [int(failed.locator(name).get_attribute("data-node")) for name in (".taxi", ".decoded", ".wrong")]
    assert marked == [ride["node"][-1], ride["wrong"][-1], ride["wrong"][-1]]
    assert failed.locator(".illegal").count() == 1 and failed.locator(".forced").count() > 0
    assert ride["repaired"]["repair"] in repaired.text_content()
    shown = page.locator("tr.taken.no-street td").all_text_contents()
    assert shown[0] == f"{ride['model'][-1][ride['next_token'][-1]] / 10:.1f}" and shown[2] == "·"
    page.keyboard.press("r")
    assert page.locator("#maps figure").count() == 1


def test_keys_the_timeline_and_links_move_through_a_ride(page, file, data):
    def taxi():
        return int(page.locator("#maps .taxi").first.get_attribute("data-node"))

    for key in ("ArrowDown", "ArrowDown", "Home", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    route, link = data["rides"][2]["node"], page.get_attribute("#link", "href")
    assert taxi() == route[2] and link == "#ride=3&step=2"
    page.click("#timeline", position={"x": 1, "y": 40})
    assert taxi() == route[0]
    page.keyboard.press("Space")
    page.locator("#depth", has_text=re.compile("move [1-9]")).wait_for()
    page.goto("about:blank")
    page.goto(file.as_uri() + link)
    assert taxi() == route[2]


def test_every_ride_draws_and_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 375, "height": 740})
    page.evaluate("""() => {
        for (let ride = 0; ride < 202; ride++) for (const key of ["Home", "End", "ArrowDown"])
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    }""")
    assert page.text_content("#title").startswith("Ride 202")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_ring_has_a_page_without_the_tests_that_it_cannot_have(browser, tmp_path):
    angle, ahead = np.linspace(0, 2 * np.pi, 12, endpoint=False), np.full((12, 8), -1)
    ahead[np.arange(12), np.arange(12) % 8] = (np.arange(12) + 1) % 12
    ring = wm.World.build([f"n{k:02}" for k in range(12)], np.column_stack([np.cos(angle), np.sin(angle)]) / 99, ahead)
    counts = wm.report.explore(
        wm.Study(wm.Taxi.planted(ring), wm.Protocol(budget=0.01)), tmp_path / "ring.html", rides=6
    )
    (page := browser.new_page()).goto((tmp_path / "ring.html").as_uri())
    assert counts["rides"] == page.locator("#rides li").count() == 6
    assert "No detour rides: a world" in page.text_content("nav") and "No compression rides" in page.text_content("nav")
