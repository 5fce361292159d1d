"""One model in every kind of file, under every kind of name, has the logits that transformers gives it."""

import argparse
import json
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wmjax as wm

from .test_transformers import save_random, torch, transformers, upstream_vocabulary

safetensors = pytest.importorskip("safetensors.torch")
tokenizers = pytest.importorskip("tokenizers")

WORLD = wm.grid_city(25)
WORDS = [*wm.MOVES, "end", *WORLD.ids]
VOCABULARY = upstream_vocabulary(WORLD)
RIDE = np.array([9, 14, 0, 2, 4, 7, 2, 1, 8])
SHAPE = {"n_layer": 3, "n_embd": 20, "n_head": 2, "vocab_size": len(VOCABULARY)}


def assert_imports_as(model, source):
    taxi, their_token = wm.import_model(source, WORLD), [VOCABULARY[word] for word in WORDS]
    with torch.no_grad():
        theirs = model(torch.tensor(their_token)[RIDE][None]).logits[0, :, their_token].numpy()
    assert np.abs(np.asarray(taxi.model(RIDE))[:, : len(WORDS)] - theirs).max() < 1e-4
    return taxi


def refused(source, message):
    with pytest.raises(wm.InputError, match=message) as refusal:
        wm.import_model(source, WORLD)
    assert "\n" not in str(refusal.value)


def state_of(model):
    return {name: each.clone() for name, each in model.state_dict().items()}


def write(state, path, **options):
    safetensors.save_file(state, path) if path.suffix == ".safetensors" else torch.save(state, path, **options)


def write_shards(state, path):
    file_of = {name: f"{path.stem}-{index % 2}{path.suffix}" for index, name in enumerate(state)}
    for file in set(file_of.values()):
        write({name: each for name, each in state.items() if file_of[name] == file}, path.with_name(file))
    path.with_name(f"{path.name}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": file_of}))


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def without_weights(folder, **options):
    """A model, and a folder with only its config and words."""
    model = save_random(folder, VOCABULARY, **options)
    (folder / "model.safetensors").unlink()
    return model


@pytest.fixture
def model(tmp_path):
    return without_weights(tmp_path, scale_attn_by_inverse_layer_idx=True)  # so that a config left unread shows


def test_the_file_that_transformers_reads_wins(model, tmp_path):
    def another():
        return {name: each + 0.1 * torch.randn_like(each) for name, each in state_of(model).items()}

    refused(tmp_path, "has none of model.safetensors")
    write(another(), tmp_path / "model_1.safetensors")
    write(another(), tmp_path / "model.ckpt")
    for save, name in [
        (write_shards, "pytorch_model.bin"),
        (write, "pytorch_model.bin"),
        (write_shards, "model.safetensors"),
        (write, "model.safetensors"),
    ]:
        save(another(), tmp_path / name)
        assert_imports_as(transformers.GPT2LMHeadModel.from_pretrained(tmp_path), tmp_path)
    change_config(tmp_path, transformers_weights="model_1.safetensors")
    assert_imports_as(transformers.GPT2LMHeadModel.from_pretrained(tmp_path), tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_an_index_or_any_shard_stands_for_all_shards(model, tmp_path, name):
    write_shards(state_of(model), tmp_path / name)
    shard = tmp_path / name.replace(".", "-1.")
    assert_imports_as(model, tmp_path / f"{name}.index.json")
    assert_imports_as(model, shard)
    shard.unlink()
    refused(tmp_path, f"{shard.name}: no such file")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("name", "entry", "options"),
    [
        ("model.safetensors", None, {}),
        ("pytorch_model.bin", None, {"_use_new_zipfile_serialization": False}),
        ("last.ckpt", "state_dict", {}),
        ("epoch=3.ckpt", "state_dict", {}),
        ("ckpt.pt", "model_state_dict", {}),
        ("best.pth", "net", {}),
    ],
)
def test_a_file_or_its_folder_is_read_with_the_config_beside_it(model, tmp_path, name, entry, options, dtype):
    state = state_of(model.to(dtype)) | {"transformer.h.0.attn.bias": torch.ones(1, 1, 24, 24).tril().bool()}
    write({entry: state, "epoch": 3} if entry else state, tmp_path / name, **options)
    for source in (tmp_path, tmp_path / name):
        leaves = jax.tree.leaves(assert_imports_as(model.float(), source).model)
        assert all(isinstance(leaf, jax.Array) and leaf.dtype == np.float32 for leaf in leaves)


def test_a_choice_of_weights_that_no_name_settles_is_refused(model, tmp_path):
    state = state_of(model)
    averaged = {name: each + 1 for name, each in state.items()}
    for content in ({"ema": averaged, "model": state}, state | {"ema": averaged}, {"model": {"a": 1}, "net": state}):
        write(content, tmp_path / "best.pt")
        assert_imports_as(model, tmp_path)
    write({"net": state, "ema": averaged}, tmp_path / "best.pt")
    refused(tmp_path, "has weights under both 'net' and 'ema'")
    write(state, tmp_path / "latest.pth")
    refused(tmp_path, "name the file of weights")


def test_a_linked_file_is_read_with_the_config_beside_the_link(model, tmp_path):
    """As in the cache of Hugging Face's hub."""
    (tmp_path / "blobs").mkdir()
    safetensors.save_file(state_of(model), tmp_path / "blobs/3f2a")
    (tmp_path / "model.safetensors").symlink_to("blobs/3f2a")
    assert_imports_as(model, tmp_path / "model.safetensors")


def test_weights_may_be_views_of_one_storage(model, tmp_path):
    state = state_of(model)
    parts = torch.cat([each.t().flatten() for each in state.values()]).split([x.numel() for x in state.values()])
    views = {name: part.view(x.shape[::-1]).t() for (name, x), part in zip(state.items(), parts, strict=True)}
    write(views, tmp_path / "pytorch_model.bin")
    assert_imports_as(model, tmp_path)


def test_wrappers_in_any_order_and_at_any_depth_are_seen_through(model, tmp_path):
    wrappers = st.lists(st.sampled_from(["_orig_mod.", "module.", "model.", "_fsdp_wrapped_module."]), max_size=3)

    @settings(max_examples=12)
    @given(
        outer=wrappers,
        owner=st.sampled_from(["", "gpt."]),
        body=st.sampled_from(["", "transformer."]),
        in_block=wrappers,
    )
    def check(outer, owner, body, in_block):
        def renamed(name):
            return (
                "".join(outer) + owner + name.replace("transformer.", body).replace("h.1.", "h.1." + "".join(in_block))
            )

        write({renamed(name): each for name, each in state_of(model).items()}, tmp_path / "model.safetensors")
        assert_imports_as(model, tmp_path)

    check()


@pytest.mark.parametrize("says_tied", [True, False])
def test_the_head_is_the_one_that_transformers_uses(model, tmp_path, says_tied):
    state, path = state_of(model), tmp_path / "model.safetensors"
    change_config(tmp_path, tie_word_embeddings=says_tied)
    for head, tied in [(state["lm_head.weight"], says_tied), (torch.randn(len(VOCABULARY), 20), False)]:
        write(state | {"lm_head.weight": head}, path)
        taxi = assert_imports_as(transformers.GPT2LMHeadModel.from_pretrained(tmp_path), tmp_path)
        assert taxi.model.arch.tied_head == tied
    for lost in ("lm_head.weight", "wte.weight"):
        write({name: each for name, each in state.items() if not name.endswith(lost)}, path)
        assert_imports_as(model, tmp_path) if says_tied else refused(tmp_path, f"{lost} is missing")


def test_every_activation_of_transformers_is_the_same_function_or_is_refused(model, tmp_path):
    write(state_of(model), tmp_path / "model.safetensors")
    x = np.linspace(-12, 12, 193, dtype=np.float32)
    for name in transformers.activations.ACT2CLS:
        change_config(tmp_path, activation_function=name)
        try:
            ours = wm.model.transformer.ACTIVATIONS[wm.import_model(tmp_path, WORLD).model.arch.activation]
        except wm.InputError as refusal:
            assert f"activation_function is {name!r}" in str(refusal)
            assert name not in ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "relu", "silu", "swish", "tanh")
        else:
            theirs = transformers.activations.ACT2FN[name](torch.tensor(x))
            np.testing.assert_allclose(ours(x), theirs, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("holder", [dict, argparse.Namespace, transformers.GPT2Config])
def test_options_inside_a_checkpoint_are_honoured(tmp_path, holder):
    options = {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.1}
    options |= {"activation_function": "relu", "n_inner": 20}
    model = without_weights(tmp_path, **options)
    stored = {
        "config": holder(**SHAPE, **options, n_positions=24),
        "vocab_size": np.int64(len(VOCABULARY)),
        "tokenizer": "gpt2",
    }
    write({"state_dict": state_of(model), "hyper_parameters": stored}, tmp_path / "last.ckpt")
    change_config(tmp_path, activation_function="gelu")
    refused(tmp_path, "last.ckpt: activation_function is 'relu', but in .*config.json: activation_function is 'gelu'")
    (tmp_path / "config.json").unlink()
    assert_imports_as(model, tmp_path)


@pytest.mark.parametrize(("bias", "mlp_width"), [(True, 80), (False, 80), (True, 20)])
def test_nanogpt_has_turned_matrices_an_exact_gelu_and_perhaps_no_biases(tmp_path, bias, mlp_width):
    model = without_weights(tmp_path, activation_function="gelu", n_inner=mlp_width)
    for name in ("config.json", "vocab.json"):
        (tmp_path / name).unlink()
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"stoi": VOCABULARY}))
    state = {}
    for name, each in model.state_dict().items():
        if bias or not name.endswith(".bias"):
            state[f"_orig_mod.{name}"] = each.t().contiguous() if ".c_" in name else each
        else:
            each.zero_()
    arguments, path = SHAPE | {"block_size": 24, "bias": bias, "dropout": 0.1}, tmp_path / "ckpt.pt"
    write({"model": state, "model_args": arguments, "config": {"n_head": 12, "bias": not bias}}, path)
    assert_imports_as(model, tmp_path)

    for change, message in [({"use_rope": True}, "model_args has 'use_rope'"), ({"bias": not bias}, r"\.bias")]:
        write({"model": state, "model_args": arguments | change}, path)
        refused(tmp_path, message)
    write({"model": state, "config": arguments}, path)
    refused(tmp_path, "does not say its activation_function")
    (tmp_path / "config.json").write_text('{"activation_function": "gelu"}')
    assert_imports_as(model, tmp_path)


def test_only_a_file_like_the_papers_is_taken_to_have_their_heads(tmp_path):
    config = transformers.GPT2Config(vocab_size=len(VOCABULARY), n_layer=1, n_embd=768, n_inner=4, n_positions=24)
    state = state_of(transformers.GPT2LMHeadModel(config))
    (tmp_path / "vocab.json").write_text(json.dumps(VOCABULARY))
    write({"state_dict": state}, tmp_path / "model.ckpt")
    assert wm.import_model(tmp_path, WORLD).model.n_heads == 12
    write(state, tmp_path / "model.safetensors")
    refused(tmp_path, "give --heads")


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_tensor_that_cannot_be_used_is_refused_by_name(model, tmp_path, file):
    state, matrix = state_of(model), "transformer.h.1.mlp.c_fc.weight"
    for name, tensor, message in [
        ("lm_head.bias", torch.ones(len(VOCABULARY)), "no place for 1 of its tensors, such as 'lm_head.bias'"),
        ("transformer.h.0.attn.c_attn.lora_A.weight", torch.ones(2, 20), "lora_A"),
        ("transformer.h.4.ln_1.weight", torch.ones(20), "such as 'transformer.h.4.ln_1.weight'"),
        ("module.lm_head.weight", torch.ones(len(VOCABULARY), 20), "holds lm_head.weight twice"),
        (matrix, state[matrix].to(torch.int8), "c_fc.weight' does not hold floats"),
        (matrix, state[matrix].to(torch.float8_e4m3fn), "c_fc.weight' does not hold floats"),
        (matrix, state[matrix] / 0, "c_fc.weight holds NaN or infinity"),
        (matrix, state[matrix].t().contiguous(), r"c_fc.weight has shape \(80, 20\)"),
    ]:
        write(state | {name: tensor}, tmp_path / file)
        refused(tmp_path, message)
    write(state | {"multiple_choice_head.summary.weight": torch.ones(1, 20)}, tmp_path / file)
    assert_imports_as(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "options"),
    [("model.safetensors", {}), ("last.ckpt", {}), ("last.ckpt", {"_use_new_zipfile_serialization": False})],
)
def test_a_file_cut_anywhere_is_refused_in_one_line(model, tmp_path, name, options):
    write(state_of(model), path := tmp_path / name, **options)
    whole = path.read_bytes()

    @given(st.integers(0, len(whole) - 1))
    def check(lost):
        for length in (lost, len(whole) - 1 - lost):
            path.write_bytes(whole[:length])
            refused(tmp_path, f"{name}: (damaged|not a whole)")

    check()


def test_a_changed_byte_of_a_torch_file_is_refused(model, tmp_path):
    write(state := state_of(model), path := tmp_path / "last.ckpt")
    whole = path.read_bytes()
    for part in (state["transformer.ln_f.bias"].numpy().tobytes(), b"transformer.h.2.ln_2.bias"):
        path.write_bytes(whole.replace(part, bytes([part[0] ^ 1]) + part[1:]))
        refused(tmp_path, "Bad CRC")


def test_words_come_from_any_of_transformers_files(model, tmp_path):
    write(state_of(model), tmp_path / "model.safetensors")
    in_order = sorted(VOCABULARY, key=VOCABULARY.get)
    first, added = {word: VOCABULARY[word] for word in in_order[:-3]}, in_order[-3:]
    (tmp_path / "vocab.json").write_text(json.dumps(first))
    for name, content in {
        "added_tokens.json": {word: VOCABULARY[word] for word in added} | {"<|endoftext|>": len(VOCABULARY)},
        "tokenizer_config.json": {"added_tokens_decoder": {VOCABULARY[word]: {"content": word} for word in added}},
    }.items():
        (tmp_path / name).write_text(json.dumps(content))
        assert_imports_as(model, tmp_path)
        (tmp_path / name).unlink()

    (tmp_path / "vocab.json").write_text(json.dumps(VOCABULARY | {"N": VOCABULARY["S"], "S": VOCABULARY["N"]}))
    for kind in (
        tokenizers.models.Unigram([(word, -1.0) for word in first]),
        tokenizers.models.WordLevel(first, "<pad>"),
    ):
        tokenizer = tokenizers.Tokenizer(kind)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        tokenizer.add_tokens(added)
        tokenizer.add_special_tokens(["end", "PAD"])
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
        assert tokenizer.get_vocab() == VOCABULARY | {"PAD": len(VOCABULARY)}
        assert_imports_as(model, tmp_path)


@pytest.mark.parametrize(("in_world", "in_model"), [("é", "e\u0301"), ("e\u0301", "é")])
def test_a_list_of_words_in_another_folder_may_spell_accents_either_way(model, tmp_path, in_world, in_model):
    write(state_of(model), tmp_path / "model.safetensors")
    expected = wm.import_model(tmp_path, WORLD).model(RIDE)
    world = wm.World.build([name.replace("c", in_world) for name in WORLD.ids], WORLD.lat_lon, WORLD.next_node)
    (tmp_path / "words").mkdir()
    (tmp_path / "words/vocab.txt").write_text("\n".join(VOCABULARY).replace("c", in_model), encoding="utf-8")
    np.testing.assert_array_equal(wm.import_model(tmp_path, world, tokenizer=tmp_path / "words").model(RIDE), expected)


def test_a_tokenizer_that_would_give_a_ride_other_tokens_is_refused(model, tmp_path):
    write(state_of(model), tmp_path / "model.safetensors")
    tokenizer, processors = (
        tokenizers.Tokenizer(tokenizers.models.WordLevel(VOCABULARY, "<pad>")),
        tokenizers.processors,
    )

    def save_with(template):
        step = processors.TemplateProcessing(template, special_tokens=[("<pad>", 0)])
        tokenizer.post_processor = processors.Sequence([step])
        tokenizer.save(str(tmp_path / "tokenizer.json"))

    save_with("$A <pad>")
    assert_imports_as(model, tmp_path)
    save_with("<pad> $A")
    refused(tmp_path, "post_processor puts a token before the origin")
    tokenizer.add_tokens(["ĠN"])
    save_with("$A")
    refused(tmp_path, "such as 'ĠN'")
    (tmp_path / "tokenizer.json").write_text('{"model": {}}')
    refused(tmp_path, "not a whole tokenizer")
