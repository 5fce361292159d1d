"""`wmjax fetch`, against a server of our own on the loopback interface."""

import hashlib
import http.server
import json
import pickle
import re
import threading
import urllib.parse

import pytest

import wmjax as wm
from wmjax.world import fetch


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(self.server.files.get(self.path.removeprefix("/files/")))

    def do_POST(self):
        (query,) = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["data"]
        asked = re.search(r'\[date:"2024-05-05T00:00:00Z"\];node\(id:([\d,]+)\)', query)[1].split(",")
        known = [(name, *self.server.positions[name]) for name in asked if name in self.server.positions]
        self.answer(json.dumps({"elements": [{"id": int(n), "lat": a, "lon": o} for n, a, o in known]}).encode())

    def answer(self, content):
        self.send_response(404 if content is None else 200)
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        url = f"http://127.0.0.1:{server.server_port}"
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
        (lambda server: [place.reverse() for place in server.positions.values()], "fit the labels of only"),
    ],
)
def test_a_bad_download_leaves_no_world(small, refusal, tmp_path, spoil, message):
    spoil(small)
    assert message in refusal(*small.command)
    assert [path.name for path in (tmp_path / "wmjax").iterdir()] == ["downloads"]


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
