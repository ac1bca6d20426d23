"""Text models, against what their authors' own instructions compute."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer

import diversa as dv
from diversa.compat import text_utils
from diversa.embed._texts import text_encoder

TEXTS = ["where is my card", "the weather is fine", "my pin is lost"]
WORDS = sorted({*" ".join(TEXTS).split(), "query", "passage", "clustering", "similar", ":"})


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A tiny model with random weights, as sentence-transformers saves it."""
    base = tmp_path_factory.mktemp("base")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (base / "vocab.txt").write_text("\n".join(tokens))
    BertTokenizer.from_pretrained(base).save_pretrained(base)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=64, num_hidden_layers=2, **sizes)).save_pretrained(base)
    folder = tmp_path_factory.mktemp("whole")
    SentenceTransformer(str(base)).save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "model")


def encoder(name):
    return text_encoder(str(name), None, "cpu", 2)


def mean_of_tokens(name, texts):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    with torch.no_grad():
        states = [model(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts]
    return np.stack([tokens.mean(0).numpy() for tokens in states])


def rewrite_weights(folder, change):
    weights = change(load_file(folder / "model.safetensors"))
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.skipif(transformers.__version__ < "5", reason="it fails by itself without a tokenizer")
def test_a_folder_without_its_tokenizer_is_refused(folder):
    for path in [*folder.glob("tokenizer.json"), *folder.glob("vocab.txt")]:
        path.unlink()
    with pytest.raises(dv.InputError, match="lacks its tokenizer"):
        encoder(folder)
    with pytest.raises(dv.InputError, match="lacks its tokenizer"):
        text_utils.get_embeddings(TEXTS, model_path=str(folder))


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {k: v for k, v in weights.items() if "layer.1." not in k},
        lambda weights: {f"module.{k}": v for k, v in weights.items()},
    ],
    ids=["a layer is gone", "they have other names"],
)
def test_a_folder_that_lacks_weights_is_refused(folder, change):
    rewrite_weights(folder, change)
    with pytest.raises(dv.InputError, match="lacks some of its weights"):
        encoder(folder)
    with pytest.raises(dv.InputError, match="lacks some of its weights"):
        text_utils.get_embeddings(TEXTS, model_path=str(folder))


def test_weights_that_are_never_used_may_be_missing(folder, whole):
    rewrite_weights(folder, lambda weights: {k: v for k, v in weights.items() if "pooler" not in k})
    random_state = torch.get_rng_state()
    rows = encoder(folder).encode(TEXTS)
    assert torch.equal(torch.get_rng_state(), random_state)
    np.testing.assert_allclose(rows, mean_of_tokens(whole, TEXTS), atol=1e-5)
    twice = [text_utils.get_embeddings(TEXTS, model_path=str(folder)) for _ in range(2)]
    np.testing.assert_array_equal(*twice)


def test_a_folder_without_its_list_of_modules_is_not_pooled_by_a_guess(folder):
    (folder / "modules.json").unlink()
    with pytest.raises(dv.InputError, match="lacks its modules.json"):
        encoder(folder)


@pytest.mark.parametrize(
    ("name", "settings", "prefix"),
    [
        ("model", {}, ""),
        ("phrase5-base", {}, ""),
        ("multilingual-e5-base", {}, "query: "),
        ("e5-large-instruct", {}, "Instruct: Retrieve semantically similar text.\nQuery: "),
        ("nomic-embed-text-v1.5", {}, "clustering: "),
        ("model", {"prompts": {"query": "query: "}}, ""),
        ("model", {"prompts": {"query": "query: ", "passage": "passage: "}}, "query: "),
        ("model", {"prompts": {"query": "query: ", "STS": "similar: "}}, "similar: "),
        ("e5-base", {"prompts": {"own": "passage: "}, "default_prompt_name": "own"}, "passage: "),
        ("e5-base", {"prompts": {"none": ""}, "default_prompt_name": "none"}, ""),
    ],
)
def test_a_model_gets_the_prefix_that_it_expects(folder, whole, name, settings, prefix):
    folder = folder.rename(folder.with_name(name))
    path = folder / "config_sentence_transformers.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    model = encoder(folder)
    assert model.provenance["preprocessing"]["prompt"] == prefix
    expected = mean_of_tokens(whole, [prefix + text for text in TEXTS])
    np.testing.assert_allclose(model.encode(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(model.encode([prefix + TEXTS[0]]), expected[:1], atol=1e-5)


def test_a_copy_under_another_name_is_known_by_its_card(folder):
    (folder / "README.md").write_text("---\nlicense: mit\n---\n\n# E5-small-v2\n")
    assert encoder(folder).provenance["preprocessing"]["prompt"] == "query: "
    (folder / "README.md").write_text("# Another model\n\n## It beats E5\n")
    assert encoder(folder).provenance["preprocessing"]["prompt"] == ""


def test_a_text_that_has_its_prefix_gets_no_second_one(folder, whole):
    model = encoder(folder.rename(folder.with_name("e5-small")))
    rows = model.encode(["passage: my card", "my pin", "query: the weather"])
    expected = mean_of_tokens(whole, ["passage: my card", "query: my pin", "query: the weather"])
    np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_e5_is_used_as_its_card_says_and_the_user_is_told(cli, tmp_path, prefixed_model, oracle):
    (path := tmp_path / "a.txt").write_text("\n".join(TEXTS))
    run = cli.run("score", path, "--embed", prefixed_model, "--json")
    result = json.loads(run.stdout)
    expected = oracle(mean_of_tokens(prefixed_model, [f"query: {text}" for text in TEXTS]))
    assert result["scores"][0]["vendi"] == pytest.approx(expected, rel=1e-4)
    assert result["embedding"]["preprocessing"]["prompt"] == "query: "


def test_python_users_and_the_commands_each_read_their_own_words(cli, folder, tmp_path):
    with pytest.raises(dv.InputError, match="^the model .* Drop revision=") as caught:
        text_encoder(str(folder), "main", "cpu", 2)
    assert "--" not in str(caught.value)
    (path := tmp_path / "a.txt").write_text("\n".join(TEXTS))
    said = cli.error("score", path, "--embed", folder, "--revision", "main")
    assert f"--embed {folder} is a folder, which has no revisions. Drop --revision." in said


def test_a_text_with_half_of_a_character_is_named_or_skipped(cli, whole, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"text": "my card"}\n{"text": "my \\ud83d pin"}\n')
    assert "2 has half of a character" in cli.error("score", path, "--embed", whole)
    assert cli.json("score", path, "--embed", whole, "--skip-bad")["n_samples"] == 1


def test_the_callers_autocast_changes_no_row(whole):
    model, expected = encoder(whole), mean_of_tokens(whole, TEXTS)
    with torch.autocast("cpu"):
        np.testing.assert_allclose(model.encode(TEXTS), expected, atol=1e-6)
