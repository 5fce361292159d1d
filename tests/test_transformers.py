"""Importing GPT-2, with Hugging Face transformers as the oracle."""

import json
import shutil

import numpy as np
import pytest

import wmjax as wm

from .builders import python, rows

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def upstream_vocabulary(world, lacking=()):
    """Vafa et al.'s order: padding, then every word in reverse."""
    words = ["<pad>", *sorted({*wm.MOVES, "end", *world.ids} - set(lacking), reverse=True)]
    return {word: row for row, word in enumerate(words)}


def save_random(folder, vocabulary, **options):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(vocabulary), n_layer=3, n_embd=20, n_head=2, n_positions=24, **options
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return model


def assert_close(ours, theirs):
    """For each token, to 1e-4 of the vector's size."""
    assert (np.linalg.norm(ours - theirs, axis=-1) <= 1e-4 * np.linalg.norm(theirs, axis=-1)).all()


def assert_parity(taxi, model, vocabulary, rides):
    taxi, words = taxi.unfenced(), [*wm.MOVES, "end", *taxi.world.ids]
    shared = [token for token, word in enumerate(words) if word in vocabulary]
    readouts = [wm.activations().at_logits(), wm.activations().at(range(taxi.n_layers + 1))]
    logits, states = wm.replay(taxi, rides, readouts)
    cached = wm.drive(taxi, rides.cut(99), readouts=readouts[:1], max_moves=int(rides.n_moves.max())).readouts[0]
    before_final_norm = []
    model.transformer.ln_f.register_forward_pre_hook(lambda module, inputs: before_final_norm.append(inputs[0]))
    for row, tokens in enumerate(rows(rides.cut(99))):
        with torch.no_grad():
            theirs = model(torch.tensor([[vocabulary[words[token]] for token in tokens]]), output_hidden_states=True)
        expected = theirs.logits[0].numpy()
        for ours in (logits[row, : len(tokens)], cached[row, : len(tokens)]):
            assert_close(ours[:, shared], expected[:, [vocabulary[words[token]] for token in shared]])
            assert_close(np.sort(ours)[:, -expected.shape[1] :], np.sort(expected))  # words off the map too
        assert_close(
            states[row, : len(tokens)], torch.stack([*theirs.hidden_states[:-1], before_final_norm[-1]], 2)[0].numpy()
        )


UNUSUAL = {"tie_word_embeddings": False, "n_inner": 28, "layer_norm_epsilon": 1e-2, "activation_function": "gelu"}


@pytest.mark.parametrize("options", [{}, UNUSUAL | {"scale_attn_by_inverse_layer_idx": True}])
def test_a_random_model_matches_after_import_and_reload(town, tmp_path, command, options):
    vocabulary = upstream_vocabulary(town, lacking=town.ids[4:6])
    model = save_random(tmp_path / "hf", vocabulary, **options)
    wm.save_world(town, tmp_path / "world")
    command("import", tmp_path / "hf", "--world", tmp_path / "world", "--out", tmp_path / "model")
    taxi = wm.load(tmp_path / "model")
    assert_parity(taxi, model, vocabulary, taxi.walks(6))
    with pytest.raises(wm.InputError, match=f"no word for intersection '{town.ids[4]}'"):
        wm.drive(taxi, wm.Rides.between([0], [4]))


@pytest.mark.slow
def test_the_real_gpt2_weights_match(town, tmp_path):
    from huggingface_hub import hf_hub_download

    try:
        for name in ("config.json", "model.safetensors"):
            (tmp_path / name).symlink_to(hf_hub_download("openai-community/gpt2", name))
    except OSError as error:
        pytest.skip(f"cannot download GPT-2: {error}")
    vocabulary = upstream_vocabulary(town)
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    taxi = wm.import_model(tmp_path, town, longest_walk=40)
    assert (taxi.n_layers, taxi.model.width, taxi.model.n_heads) == (12, 768, 12)
    assert_parity(taxi, transformers.GPT2LMHeadModel.from_pretrained(tmp_path).eval(), vocabulary, taxi.walks(3))


def test_importing_needs_no_torch_and_reads_bfloat16(town, tmp_path):
    model = save_random(tmp_path / "hf", upstream_vocabulary(town)).to(torch.bfloat16)
    model.save_pretrained(tmp_path / "hf")
    script = f"""
import sys, wmjax as wm
taxi = wm.import_model({str(tmp_path / "hf")!r}, wm.island(100, seed=3))
print("torch" in sys.modules, float(taxi.model.params["head"]["norm"]["bias"][0]))
"""
    assert python("-c", script).split() == ["False", str(model.transformer.ln_f.bias[0].item())]


def test_bad_folders_are_refused(town, tmp_path):
    save_random(tmp_path / "hf", upstream_vocabulary(town))

    def refused(message, world=town, **files):
        folder = shutil.copytree(tmp_path / "hf", tmp_path / "copy", dirs_exist_ok=True)
        for stem, change in files.items():
            path = folder / f"{stem}.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | change))
        with pytest.raises(wm.InputError, match=message):
            wm.import_model(folder, world)

    refused("vocab.json: made for another map", wm.island(300))
    refused("vocab.json: made for another map", town.subset(np.arange(30)))
    refused("share the id 1", vocab={"N": 1})
    refused("n_layer is said to be 2, but the weights have 3", config={"n_layer": 2})
    refused("n_layer is said to be 4, but the weights have 3", config={"n_layer": 4})
    refused("n_inner is said to be 40, but the weights have 80", config={"n_inner": 40})
    refused("lm_head.weight is missing", config={"tie_word_embeddings": False})
    refused("n_head is 2$", config={"num_attention_heads": 4})
    refused("not a file of this folder", config={"transformers_weights": "../hf/model.safetensors"})
    cannot_be_honoured = {
        "model_type": "gpt_bigcode",
        "activation_function": "prelu",
        "add_cross_attention": True,
        "quantization_config": {"load_in_8bit": True},
        "pruned_heads": {"0": [1]},
        "auto_map": {"AutoModelForCausalLM": "modeling.Custom"},
        "is_causal": False,
        "layer_norm_epsilon": "1e-5",
        "scale_attn_weights": "false",
        "n_head": 0,
    }
    for option, value in cannot_be_honoured.items():
        refused(f"config.json: {option} is ", config={option: value})
    (tmp_path / "hf/model.safetensors").write_bytes(b"cut short")
    refused("model.safetensors: damaged")
    (tmp_path / "hf/adapter_config.json").write_text("{}")
    refused("has a PEFT adapter")
