"""Files in the layouts of Vafa et al. and NextLat, written by torch and read without it."""

import collections
import json
import pickle
import sys
import types
import zipfile

import numpy as np
import pytest

import wmjax as wm

from .builders import python, rows
from .test_transformers import assert_close, assert_parity, save_random, torch, transformers, upstream_vocabulary


def streets_of(world):
    return {(int(world.ids[s]), wm.MOVES[m]): int(world.ids[t]) for s, m, t in zip(*world.streets(), strict=True)}


class Trap:
    """Unpickling this in the usual way makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture
def tokenizer(town, monkeypatch):
    module = types.ModuleType("model")
    module.SimpleTokenizer = type("SimpleTokenizer", (), {"__module__": "model"})
    monkeypatch.setitem(sys.modules, "model", module)
    words, made = upstream_vocabulary(town, lacking=town.ids[4:6]), module.SimpleTokenizer()
    vars(made).update(word_to_id=words, id_to_word={row: word for word, row in words.items()}, pad_token_id=0)
    vars(made).update(node_and_direction_to_neighbor=streets_of(town), valid_turns=collections.defaultdict(list, a=[]))
    return made


@pytest.fixture
def lightning(tokenizer, town, tmp_path):
    model = save_random(tmp_path / "hf", tokenizer.word_to_id)
    content = {
        "state_dict": torch.nn.ModuleDict({"model": model}).state_dict(),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(5000), "step": torch.tensor(3)}}}],
        "hyper_parameters": {"tokenizer": tokenizer, "n_head": 2},
        "callbacks": {"best": np.float32(0.5), "trap": Trap(tmp_path / "sprung"), "seen": {frozenset([1])}},
    }
    (tmp_path / "shortest-paths").mkdir()
    torch.save(content, tmp_path / "shortest-paths/model.ckpt")
    wm.save_world(town, tmp_path / "world")
    return model, content, tmp_path / "shortest-paths/model.ckpt"


def test_a_lightning_checkpoint_matches_with_no_code_run_and_no_optimiser_read(lightning, tokenizer, tmp_path):
    model, _, path = lightning
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "lean", "w") as lean:
        kept = [each for each in whole.infolist() if each.file_size != 4 * 5000]
        assert len(kept) == len(whole.infolist()) - 1
        for each in kept:
            lean.writestr(each.filename, whole.read(each))
    (tmp_path / "lean").replace(path)
    arguments = ["import", str(path.parent), "--world", str(tmp_path / "world"), "--out", str(tmp_path / "taxi")]
    printed = python("-c", f"import sys, wmjax.cli; wmjax.cli.main({arguments}); print('torch' in sys.modules)")
    assert printed.endswith("False\n") and not (tmp_path / "sprung").exists()
    taxi = wm.load(tmp_path / "taxi")
    assert taxi.data == "shortest-paths" and taxi.model.arch.tied_head
    assert_parity(taxi, model, tokenizer.word_to_id, taxi.walks(6))


def test_what_a_checkpoint_does_not_say_is_asked_for(lightning, tokenizer, town, tmp_path):
    _, content, path = lightning
    elsewhere = town.replace(next_node=np.roll(town.next_node, 1, axis=1))
    with pytest.raises(wm.InputError, match="a map with other streets"):
        wm.import_model(path, elsewhere)
    with pytest.raises(wm.InputError, match=r"--heads: n_head is 4, but in .*model.ckpt: n_head is 2"):
        wm.import_model(path, town, heads=4)
    torch.save({"state_dict": content["state_dict"]}, path)
    with pytest.raises(wm.InputError, match="give --heads"):
        wm.import_model(path, town)
    with pytest.raises(wm.InputError, match="give --tokenizer"):
        wm.import_model(path, town, heads=2)
    torch.save(tokenizer, path.with_name("tokenizer.pt"))
    assert wm.import_model(path, town, heads=2).has_word.sum() == town.n_nodes - 2
    assert wm.read_map(path.with_name("tokenizer.pt")).fingerprint() == town.fingerprint()
    with pytest.raises(wm.InputError, match="holds neither"):
        wm.import_model(path.with_name("tokenizer.pt"), town)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(wm.InputError, match="not a whole pickle or torch file"):
        wm.import_model(path, town, heads=2)


@pytest.mark.parametrize("prefix", ["", "_orig_mod."])
def test_a_nextlat_checkpoint_matches_the_same_network_in_transformers(town, tmp_path, prefix):
    """Llama is NextLat's block under other names: RMSNorm, SwiGLU, split-half rotary positions and no biases."""
    vocabulary = upstream_vocabulary(town)
    shape = {"hidden_size": 24, "intermediate_size": 28, "num_hidden_layers": 3, "num_attention_heads": 2}
    torch.manual_seed(0)
    llama = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(vocabulary), **shape, rms_norm_eps=1e-5)
    )
    for weight in llama.eval().requires_grad_(False).parameters():
        weight += 0.2 * torch.randn_like(weight)
    named = {"token_embedding": llama.model.embed_tokens.weight, "transformer.norm": llama.model.norm.weight}
    named |= {"lm_head": llama.lm_head.weight, "dynamics_model.mlp.0": torch.ones(3, 3)}
    for index, block in enumerate(llama.model.layers):
        attention, mlp = block.self_attn, block.mlp
        parts = {
            "ln_1": [block.input_layernorm],
            "attn.c_attn": [attention.q_proj, attention.k_proj, attention.v_proj],
            "attn.c_proj": [attention.o_proj],
            "ln_2": [block.post_attention_layernorm],
            "mlp.up.gate_up": [mlp.gate_proj, mlp.up_proj],
            "mlp.down": [mlp.down_proj],
        }
        named |= {f"transformer.blocks.{index}.{name}": torch.cat([m.weight for m in x]) for name, x in parts.items()}
    torch.save({"model": {f"{prefix}{name}.weight": each for name, each in named.items()}}, tmp_path / "last.pt")
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))

    taxi = wm.import_model(tmp_path / "last.pt", town, heads=2, longest_walk=12)
    rides, their_token = taxi.walks(5).cut(99), np.array([vocabulary[w] for w in (*wm.MOVES, "end", *town.ids)])
    (logits,) = wm.replay(taxi, rides, [wm.activations().at_logits()])
    for ours, tokens in zip(logits, rows(rides), strict=True):
        theirs = llama(torch.tensor(their_token[tokens])[None]).logits[0].numpy()
        assert_close(ours[: len(tokens), : len(their_token)], theirs[:, their_token])

    named["transformer.blocks.1.mlp.down.bias"] = torch.ones(24)
    torch.save({name if "bias" in name else f"{name}.weight": x for name, x in named.items()}, tmp_path / "last.pt")
    with pytest.raises(wm.InputError, match=r"no place for 1 of its tensors, such as .*down\.bias"):
        wm.import_model(tmp_path / "last.pt", town, heads=2)


def test_a_map_pickle_is_a_world_with_or_without_coordinates(town, taxi, tmp_path, command, refusal):
    (path := tmp_path / "node_and_direction_to_neighbor.pkl").write_bytes(pickle.dumps(streets_of(town)))
    assert json.loads(command("world", tmp_path, "--out", tmp_path / "bare", "--json"))["coordinates"] == "none"
    bare = wm.load_world(tmp_path / "bare")
    assert bare.fingerprint() == town.fingerprint()
    study = wm.Study(taxi.replace(world=bare), wm.Protocol(budget=0.05))
    table = wm.indicators(study, only=["decode", "compass"]).set_index("indicator")
    assert table.n["decode"] > 0 and "no coordinates" in table.note["compass"]

    wm.save_world(town, tmp_path / "known")
    command("world", path, "--coordinates", tmp_path / "known/nodes.csv", "--out", tmp_path / "placed")
    assert np.array_equal(wm.load_world(tmp_path / "placed").lat_lon, town.lat_lon)
    path.write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    assert "not a map of streets" in refusal("world", path, "--out", tmp_path / "new")
    assert not (tmp_path / "sprung").exists()
