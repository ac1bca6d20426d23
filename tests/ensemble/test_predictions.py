"""What ``read`` returns stands for the arguments that it holds."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from diversa import InputError, ensemble

pytestmark = pytest.mark.filterwarnings("ignore:the vote is tied")

RNG = np.random.default_rng(0)
N, CLASSES = 60, ["owl", "cat", "dog"]
Y = RNG.choice(CLASSES, N)
P = dict(zip(["forest", "net", "svm"], RNG.dirichlet([1, 1, 1], (3, N)), strict=True))
VOTES = {name: np.where(RNG.random(N) < 0.6, Y, RNG.choice([*CLASSES, "?"], N)) for name in P}
MASK, MASS, CLINIC = RNG.random((3, N)) < 0.7, RNG.random(N), np.arange(N) % 7
TRUTH = pd.DataFrame({"label": Y, "mass": MASS, "clinic": CLINIC})
prune = partial(ensemble.prune, k=2)


def plain(result):
    return result.to_dict() if hasattr(result, "to_dict") else np.asarray(result).tolist()


@pytest.mark.parametrize(
    ("function", "more"),
    [
        (ensemble.decompose, {}),
        (ensemble.size_curve, {}),
        (partial(ensemble.pairwise, measure="kappa"), {}),
        (ensemble.certify, {"mask": MASK}),
        (ensemble.fit_weights, {"mask": MASK}),
        (ensemble.cross_validate, {"mask": MASK}),
        (prune, {"mask": MASK}),
    ],
)
def test_it_brings_its_labels_classes_and_mask(function, more):
    data = ensemble.read(P, labels=Y, classes=CLASSES, mask=MASK)
    expected = function(P, Y, loss="zero_one", classes=CLASSES, **more)
    assert plain(function(data, loss="zero_one")) == plain(expected)


@pytest.mark.parametrize(
    ("function", "more"),
    [
        (ensemble.decompose, {}),
        (ensemble.fit_weights, {}),
        (prune, {}),
        (ensemble.cross_validate, {"groups": CLINIC}),
    ],
)
def test_it_brings_its_sample_weights_groups_and_abstentions(function, more):
    data = ensemble.read(VOTES, labels=TRUTH, sample_weight="mass", groups="clinic", abstain="?")
    expected = function(VOTES, Y, loss="zero_one", sample_weight=MASS, abstain="?", **more)
    assert plain(function(data, loss="zero_one")) == plain(expected)


def test_without_labels_it_combines_by_name_and_class():
    data = ensemble.read(P, classes=CLASSES)
    combined = ensemble.combine(data, loss="zero_one", weights={"svm": 1, "net": 0, "forest": 0})
    assert combined.tolist() == [CLASSES[i] for i in P["svm"].argmax(axis=1)]
    with pytest.raises(InputError, match="no labels. Pass y, or read"):
        ensemble.decompose(data, loss="zero_one")


def test_disagreement_allows_for_abstentions_and_sample_weights():
    table = pd.DataFrame({"a": ["x", "x", "x"], "b": ["y", "?", "x"], "mass": [2, 1, 1]})
    data = ensemble.read(table, sample_weight="mass", abstain="?")
    assert ensemble.disagreement(data, loss="zero_one", per_sample=True).tolist() == [0.5, 0, 0]
    assert ensemble.disagreement(data, loss="zero_one") == pytest.approx(0.25)


def test_an_argument_overrules_it():
    data = ensemble.read(P, labels=TRUTH, classes=CLASSES, sample_weight="mass", mask=MASK)
    given = {"loss": "zero_one", "sample_weight": MASS[::-1], "mask": ~MASK, "classes": CLASSES}
    expected = ensemble.fit_weights(data.predictions, Y[::-1], **given)
    assert plain(ensemble.fit_weights(data, Y[::-1], **given)) == plain(expected)


def test_the_number_to_keep_may_follow_it():
    data = ensemble.read(P, labels=Y, classes=CLASSES)
    assert plain(ensemble.prune(data, 2, loss="zero_one")) == plain(prune(data, loss="zero_one"))


@pytest.mark.parametrize(
    "function", [ensemble.certify, ensemble.size_curve, partial(ensemble.pairwise, measure="kappa")]
)
def test_what_a_function_cannot_allow_for_is_refused(function):
    with pytest.raises(InputError, match="read with sample_weight="):
        function(ensemble.read(VOTES, labels=TRUTH, sample_weight="mass"), loss="zero_one")


def test_grouped_samples_get_no_certificate():
    with pytest.raises(InputError, match="read with groups="):
        ensemble.certify(ensemble.read(VOTES, labels=TRUTH, groups="clinic"), loss="zero_one")
