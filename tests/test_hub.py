"""`hf:owner/name`, through the hub's own client and a stand-in for the hub on this machine."""

import hashlib
import http.server
import json
import sys
import threading
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import numpy as np
import pytest
from safetensors.numpy import save_file

import wmjax as wm
from wmjax.pytree import checksum

COMMIT = "c0ffee" + "0" * 34


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder whose subfolders are served as the repositories of `lab`, and the files that were fetched."""
    root, fetched = tmp_path / "lab", []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            _, _, name, verb, *rest = unquote(urlsplit(self.path).path).removeprefix("/api/models").split("/")
            files = {str(x.relative_to(root / name)): x.read_bytes() for x in (root / name).rglob("*") if x.is_file()}
            listed = [
                {"type": "file", "path": x, "size": len(y), "oid": hashlib.sha1(y).hexdigest()}
                for x, y in files.items()
            ]
            about = {"id": f"lab/{name}", "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            path = "/".join(rest[1:])
            body = files[path] if verb == "resolve" else json.dumps(listed if verb == "tree" else about).encode()
            self.send_response(200 if files else 404)
            headers = {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()}
            for header, value in headers.items():
                self.send_header(header, value)
            self.end_headers()
            if self.command == "GET":
                fetched.extend([path] * (verb == "resolve"))
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        own = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path / "cache", "token": False}
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)  # whatever the environment says
        download = huggingface_hub.snapshot_download
        monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *x, **y: download(*x, **y, **own))
        yield root, fetched
        server.shutdown()


def test_a_model_loads_without_what_only_training_needs(hub, taxi):
    root, fetched = hub
    wm.save(taxi, root / "cab", optimizer={"moment": np.ones(3)})
    loaded = wm.load("hf:lab/cab")
    assert checksum(loaded.model) == checksum(taxi.model) and loaded.card.name == "cab"
    assert "model.json" in fetched and not any("optimizer" in name for name in fetched)
    assert wm.load("hf:lab/cab@v1").card.name == "cab at v1"
    with pytest.raises(wm.InputError, match="a wmjax model already"):
        wm.import_model("hf:lab/cab", taxi.world)


def test_a_gpt2_of_an_automaton_is_imported_from_one_form_of_its_weights(hub, tmp_path, command, refusal):
    (root, fetched), rng, world = hub, np.random.default_rng(0), wm.permutations(3)
    words = [*world.ids, *world.actions]
    matrices = {"attn.c_attn": (8, 24), "attn.c_proj": (8, 8), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}
    parts = {f"h.0.{name}": shape for name, shape in (matrices | {"ln_1": (8,), "ln_2": (8,)}).items()} | {"ln_f": (8,)}
    shapes = {"wte.weight": (len(words), 8), "wpe.weight": (16, 8)}
    shapes |= {
        f"{name}.{kind}": shape[cut:] for name, shape in parts.items() for kind, cut in (("weight", 0), ("bias", -1))
    }
    (source := root / "gpt").mkdir(parents=True)
    save_file(
        state := {x: rng.normal(size=y).astype(np.float32) for x, y in shapes.items()}, source / "model.safetensors"
    )
    (source / "pytorch_model.bin").write_text("the same weights again")
    (source / "config.json").write_text(json.dumps({"model_type": "gpt2", "n_head": 2}))
    (source / "vocab.json").write_text(json.dumps({word: row for row, word in enumerate(words)}))
    wm.save_world(world, tmp_path / "world")
    command("import", "hf:lab/gpt", "--world", tmp_path / "world", "--out", tmp_path / "model")
    tokens = wm.load(tmp_path / "model").model.params["embedding"]["tokens"]
    assert np.array_equal(tokens, np.roll(state["wte.weight"], 3, axis=0)) and "pytorch_model.bin" not in fetched
    assert "convert it first with 'wmjax import'" in refusal("drive", "hf:lab/gpt", "--out", tmp_path / "rides.txt")


def test_a_missing_repository_or_client_gets_one_line(hub, tmp_path, refusal, monkeypatch):
    assert "hf:lab/typo: could not be fetched" in refusal("indicators", "hf:lab/typo", "--out", tmp_path / "out")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "'hub' extra" in refusal("indicators", "hf:lab/cab", "--out", tmp_path / "out")
