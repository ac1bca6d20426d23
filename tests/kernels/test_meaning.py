import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.embed import _entailment
from diversa.kernels import _meaning

SAME = ["He bought a car.", "He purchased an automobile.", "A car was bought by him."]


@pytest.fixture(scope="module")
def models():
    pytest.importorskip("sentence_transformers")
    try:
        return _meaning._embedder(), _meaning._entailment()
    except dv.InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(f"the model is not to be had: {error}")


def score(texts, **options):
    return dv.vendi(texts, kernel="meaning", **options)


@pytest.mark.parametrize(
    ("texts", "meanings"),
    [
        (SAME, 1),
        (["The shop is shut.", "the shop is SHUT", "**The shop  is shut!**"], 1),
        (["You should sign it.", "You should not sign it."], 2),
        (["Yes.", "No.", "yes", "no"], 2),
        (["Profits rose.", "Profits fell."], 2),
        (["😀", "😢", "Rain is likely."], 3),
    ],
)
def test_paraphrases_count_as_one_and_opposites_as_two(models, texts, meanings):
    assert score(texts) == pytest.approx(meanings, rel=0.1)


def test_the_score_has_the_properties_of_a_vendi_score(models):
    texts = [*SAME, "He sold a car.", "He rented a van.", "He bought a bicycle.", ""]
    result = dv.spectrum(texts, kernel=dv.kernels.Meaning())
    assert result.eigenvalues.sum() == pytest.approx(1)
    assert score(texts[::-1]) == pytest.approx(result.vendi(), rel=1e-5)
    assert score([*texts, texts[3]]) == pytest.approx(score(texts, weights=[1, 1, 1, 2, 1, 1, 1]))


def test_long_texts_that_only_open_alike_are_not_one(models):
    opening = "Here is a short story for you, and I hope that you will enjoy reading it " * 2
    ends = ["The whale dived under the polar ice. " * 9, "A banker sold his shares at noon. " * 9]
    assert score([opening + end for end in ends]) > 1.3


def test_loading_fewer_positions_changes_no_judgement(models):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from diversa.embed import _models

    folder = _models.locate(_entailment.NAME, _entailment._COMMIT).folder
    whole = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    pairs = [(SAME[0], SAME[1]), ("It rained all day. " * 9, "It was dry and sunny. " * 9)]
    inputs = tokenizer(pairs, truncation=True, max_length=64, padding=True, return_tensors="pt")
    with torch.no_grad():
        contradiction, entailment, _ = whole(**inputs).logits.T
    odds, is_cut = models[1].log_odds(pairs)
    assert odds == pytest.approx((entailment - contradiction).numpy(), abs=0.15)  # in bfloat16
    assert is_cut.tolist() == [False, True]


@pytest.mark.parametrize("kernel", ["words", "meaning"])
def test_an_empty_rollout_and_a_change_of_case_earn_nothing(request, kernel):
    if kernel == "meaning":
        request.getfixturevalue("models")
    rollouts = ["a red fox", "A Red FOX", "a red fox", "", "nine", " \n", "..."]
    rewards = np.log(dv.rarity(rollouts, groups=[0] * 7, kernel=kernel))
    assert rewards == pytest.approx(np.log([4 / 3, 4 / 3, 4 / 3, 1, 4, 1, 1]), abs=0.01)
    weighted = dv.rarity(rollouts, groups=[0] * 7, kernel=kernel, weights=np.ones(7))
    assert np.log(weighted) == pytest.approx(rewards, abs=1e-6)


def test_a_groups_rewards_rest_on_that_group_alone(models):
    other = ["He sold a car.", "He bought a van.", "He bought a truck."]
    rarities = dv.rarity(SAME + other, groups=[0, 0, 0, 1, 1, 1], kernel="meaning")
    assert np.exp(np.log(rarities[3:]).mean()) == pytest.approx(score(other), rel=1e-5)


def test_the_gate_sees_one_answer_in_many_wordings(models, tmp_path, cli):
    varied = ["He bought a car.", "She went swimming.", "It began to snow."]
    for name, texts in (("new", SAME), ("old", varied)):
        frame = pd.DataFrame({"prompt": np.repeat(range(8), 3), "text": texts * 8})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    command = "compare", tmp_path / "new.csv", tmp_path / "old.csv", "--by", "prompt"
    result = cli.run(*command, "--kernel", "meaning", "--fail-if-less")
    assert result.exit_code == 1
    assert "new.csv collapsed in 8 groups" in result.stdout


def test_too_many_texts_are_refused_before_any_model_loads(monkeypatch):
    monkeypatch.delattr(_meaning, "_embedder")
    texts = [f"text {i}" for i in range(201)]
    with pytest.raises(dv.InputError, match="200 different ones at a time, not 201"):
        score(texts)
    with pytest.raises(dv.InputError, match="not 201"):
        dv.compare({"a": texts, "b": texts}, kernel="meaning")


def test_a_script_that_the_models_cannot_read_is_refused(models):
    with pytest.raises(dv.InputError, match="row 1 .* cannot read. Drop kernel="):
        score(["Good morning", "ይህ ድመት ነው።", "ዛሬ ዝናብ ይዘንባል።"])
