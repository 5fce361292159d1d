"""`wmjax fetch`, against a server of our own on the loopback interface."""

import hashlib
import http.server
import json
import pickle
import re
import socket
import threading
import urllib.parse

import pytest

import wmjax as wm
from wmjax.world import fetch, servers

TIMEOUT = 'runtime error: Query timed out in "id-query" at line 1 after 181 seconds.'


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.is_troubled():
            self.answer(self.server.files.get(self.path.removeprefix("/files/").partition("?")[0]))

    def do_POST(self):
        (query,) = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["data"]
        if self.is_troubled():
            return None
        if self.path == "/interpreter":
            return self.answer(self.server.files["interpreter"])
        asked = re.search(r'\[date:"2024-05-05T00:00:00Z"\];node\(id:([\d,]+)\)', query)[1].split(",")
        known = [(name, *self.server.positions[name]) for name in asked if name in self.server.positions]
        return self.answer(json.dumps({"elements": [{"id": int(n), "lat": a, "lon": o} for n, a, o in known]}).encode())

    def is_troubled(self):
        """Answers with the next status or remark that the test has lined up for this method."""
        if not (troubles := self.server.troubles.get(self.command)):
            return False
        if isinstance(trouble := troubles.pop(0), int):
            self.answer(b"<html>Busy</html>", trouble)
        else:
            self.answer(json.dumps({"elements": [], "remark": trouble}).encode())
        return True

    def answer(self, content, status=200):
        self.send_response(404 if content is None else status)
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(servers, "PAUSE_SECONDS", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.troubles = {}
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        server.url = url = f"http://127.0.0.1:{server.server_port}"
        server.command = "fetch", "manhattan", "--upstream-url", f"{url}/files", "--overpass-url", url, "--json"
        yield server
        server.shutdown()


def positions_of(world):
    return dict(zip(world.ids, world.lat_lon.tolist(), strict=True))


@pytest.fixture
def small(server, town, monkeypatch):
    streets = {(int(town.ids[s]), wm.MOVES[m]): int(town.ids[t]) for s, m, t in zip(*town.streets(), strict=True)}
    server.files = {name: pickle.dumps(streets) if name.endswith("pkl") else b"1 2 end\n" for name in fetch.CHECKSUMS}
    server.positions = positions_of(town)
    monkeypatch.setattr(fetch, "CHECKSUMS", {name: hashlib.sha256(x).hexdigest() for name, x in server.files.items()})
    return server


def test_a_second_fetch_needs_no_server(small, town, command, tmp_path):
    paths = json.loads(command(*small.command))
    assert paths["world"] == str(tmp_path / "wmjax/manhattan")
    assert positions_of(wm.load_world(paths["world"])) == positions_of(town)
    small.files = small.positions = {}
    assert json.loads(command(*small.command)) == paths


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda server: server.files.update({"random/samples.txt": b"2 1 end\n"}), "not the pinned one"),
        (lambda server: server.files.pop("random/samples.txt"), "HTTP 404"),
        (lambda server: server.positions.clear(), "has no position for"),
        (lambda server: server.troubles.update(POST=[TIMEOUT] * 4), f"Overpass did not finish the query ({TIMEOUT})"),
        (lambda server: server.troubles.update(POST=[429] * 4), "(HTTP 429); the server is busy"),
        (lambda server: server.troubles.update(POST=[400]), "HTTP 400"),
        (lambda server: [place.reverse() for place in server.positions.values()], "fit the labels of only"),
    ],
)
def test_a_bad_download_leaves_no_world(small, refusal, tmp_path, spoil, message):
    spoil(small)
    assert message in refusal(*small.command)
    assert [path.name for path in (tmp_path / "wmjax").iterdir()] == ["downloads"]


def test_a_busy_server_is_asked_again(small, town, command):
    small.troubles.update(GET=[429, 503], POST=[429, 504, TIMEOUT, 504, TIMEOUT, TIMEOUT])
    assert positions_of(wm.load_world(json.loads(command(*small.command))["world"])) == positions_of(town)
    assert small.troubles == {"GET": [], "POST": []}


def test_a_place_whose_query_timed_out_is_asked_for_again(server, monkeypatch):
    osmnx = pytest.importorskip("osmnx")
    local = {"nominatim_url": f"{server.url}/files", "overpass_url": server.url, "doh_url_template": None}
    for name, value in (local | {"overpass_rate_limit": False}).items():
        monkeypatch.setattr(osmnx.settings, name, value)
    monkeypatch.setattr(socket, "getaddrinfo", socket.getaddrinfo)  # OSMnx replaces it for good
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    outline = {"type": "Polygon", "coordinates": [[[9.99, 59.99], [10.01, 59.99], [10, 60.01], [9.99, 59.99]]]}
    place = {"geojson": outline, "boundingbox": [59.99, 60.01, 9.99, 10.01], "lat": 60, "lon": 10, "importance": 1}
    elements = [{"type": "node", "id": node, "lat": 60 + node / 1000, "lon": 10} for node in (1, 2)]
    elements.append({"type": "way", "id": 9, "nodes": [1, 2], "tags": {"highway": "residential"}})
    server.files = {"search": json.dumps([place]).encode(), "interpreter": json.dumps({"elements": elements}).encode()}
    server.troubles.update(POST=[TIMEOUT] * 5)
    with pytest.raises(wm.InputError, match="Lilliput: Overpass did not finish the query"):
        wm.read_place("Lilliput")
    assert wm.read_place("Lilliput").next_node[:, [0, 4]].tolist() == [[1, -1], [-1, 0]]


def test_the_real_files_have_the_pinned_checksums_and_give_the_real_map(server, real_data, command):
    manhattan, folders = (
        wm.load_world(real_data / "manhattan"),
        {"random": "random-walks", "shortest": "shortest-paths"},
    )
    places = {name: name.split("/") for name in fetch.CHECKSUMS}
    server.files = {name: (real_data / "upstream" / folders[a] / b).read_bytes() for name, (a, b) in places.items()}
    server.positions = positions_of(manhattan)
    paths = json.loads(command(*server.command))
    assert wm.load_world(paths["world"]).fingerprint() == manhattan.fingerprint()
    assert json.loads(command("score", paths["rides"], "--world", paths["world"], "--json"))["arrived"] == 5177
    theirs = real_data / "upstream/shortest-paths/samples.txt"
    assert json.loads(command("score", theirs, "--world", paths["shortest_paths_world"], "--json"))["arrived"] == 4651
