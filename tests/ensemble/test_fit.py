"""What ``fit`` chooses, and what that is worth on new samples."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics

from diversa import InputError, ensemble
from diversa.ensemble.weights import _pool
from diversa.ensemble.weights._combination import Combination


def voters(rng, skills, n, classes=4):
    y = rng.integers(0, classes, n)
    knows = rng.random((len(skills), n)) < np.array(skills)[:, None]
    return np.where(knows, y, rng.integers(0, classes, knows.shape)), y


def halves(p, y, **options):
    """A fit on the first half, its prediction for the second, and that half's labels."""
    n = len(y) // 2
    combiner = ensemble.fit(p[:, :n], y[:n], **options)
    return combiner, combiner.predict(p[:, n:]), y[n:]


def test_members_that_differ_only_by_chance_mostly_get_equal_weights():
    choices = []
    for rng in map(np.random.default_rng, range(20)):
        signal = rng.normal(size=300)
        members = signal + rng.normal(size=(6, 300)) / 4
        choices.append(ensemble.fit(members, signal + rng.normal(size=300)).choice)
    assert choices.count("equal_weights") >= 15


def test_a_member_beside_guessers_is_used_alone(rng):
    combiner = ensemble.fit(*voters(rng, [0, 0.9, 0, 0], 400))
    assert (combiner.choice, combiner.weights.tolist()) == ("best_member", [0, 1, 0, 0])
    assert "clearly better than equal weights" in str(combiner)


def test_unequal_members_get_the_inverse_of_their_variances(rng):
    y = 100 * rng.normal(size=4000)
    combiner = ensemble.fit(y + rng.normal(size=(3, 4000)) * [[1], [1], [2]], y)
    assert combiner.choice == "fitted_weights"
    assert combiner.weights == pytest.approx(np.array([4, 4, 1]) / 9, abs=0.02)


def test_a_shared_bias_and_shrinkage_are_undone(rng):
    y = 1e6 + rng.normal(size=(2000, 2))
    p = 1e6 + (y - 1e6) / 2 + [3, -1] + rng.normal(size=(3, 2000, 2)) / 20
    combiner, predicted, truth = halves(p, y)
    assert combiner.choice == "linear_pool"
    assert np.abs(predicted - truth).mean() < 0.06


def test_the_pool_discounts_copies(rng):
    votes, y = voters(rng, [0.4, 0.4, 0.4, 0.4], 6000)
    copied = votes[[0, 0, 0, 0, 0, 1, 2, 3]]
    _, predicted, truth = halves(copied, y)
    unlike = ensemble.combine(votes[:, 3000:], loss="zero_one")
    assert np.mean(predicted == truth) > np.mean(unlike == truth) - 0.01


def test_independent_evidence_adds_up_in_the_pool(rng):
    y = rng.integers(0, 3, 4000)
    logits = np.eye(3)[y] + rng.normal(size=(4, 4000, 3))  # each member is calibrated
    _, predicted, truth = halves(softmax(logits, axis=2), y)
    bayes = metrics.log_loss(truth, softmax(logits.sum(axis=0)[2000:], axis=1))
    assert metrics.log_loss(truth, predicted) == pytest.approx(bayes, abs=0.005)


@pytest.mark.parametrize("kind", ["probabilities", "votes"])
def test_the_pool_is_at_its_optimum_and_its_loss_splits_exactly(rng, kind):
    y, counts = rng.integers(0, 3, 200), rng.random(200) + 0.5
    p = softmax(np.eye(3)[y] * [[[2]], [[1]], [[-1]]] + rng.normal(size=(3, 200, 3)), axis=2)
    if kind == "votes":
        s = np.eye(3)[p.argmax(axis=2)]
        combination = Combination(kind, p.argmax(axis=2), y, 3, y, counts=counts)
    else:
        s = np.log(p + _pool._FLOOR / 3)
        combination = Combination(kind, p.transpose(0, 2, 1), y, 3, y, counts=counts)
    merits = _pool._merits(combination)

    def loss(x):
        logs = log_softmax(np.tensordot(x[:3], s, 1) + x[3:], axis=1)
        along = (1 - _pool._ALONG_MERIT) * (x[:3] @ merits) ** 2 / (merits @ merits)
        return -counts @ logs[np.arange(200), y] + _pool._RIDGE * (x @ x - along)

    w, b = _pool.fit_pool(combination)
    assert loss(np.r_[w, b]) == pytest.approx(minimize(loss, np.zeros(6)).fun, abs=0.01)
    assert w[2] < 0
    pool = log_softmax(np.tensordot(w, s, 1) + b, axis=1)
    each = log_softmax(np.abs(w).sum() * np.sign(w)[:, None, None] * s + b, axis=2)
    terms = -each[:, np.arange(200), y], (np.exp(pool) * (pool - each)).sum(axis=2)
    expected = [np.abs(w) @ x @ counts / np.abs(w).sum() / counts.sum() for x in terms]
    assert _pool.split_loss(combination, w, b) == pytest.approx(expected, abs=1e-4)


def test_grades_are_rounded_for_the_absolute_error_and_not_for_the_squared(rng):
    latent = rng.normal(5, 1, 1200)
    y, p = (latent + rng.normal(size=1200) / 2).round(), latent + rng.normal(size=(3, 1200)) / 5
    combiner, predicted, truth = halves(p, y, metric="mae")
    assert combiner.choice.endswith("+rounding")
    assert np.abs(predicted - truth).mean() < np.abs(p.mean(axis=0) - y)[600:].mean() - 0.03
    assert "rounding" not in ensemble.fit(p, y, metric="rmse").choice


def test_a_metric_of_agreement_gets_whole_numbers(rng):
    y = rng.integers(0, 5, 120)
    p = 2 + (y - 2) / 2 + rng.normal(size=(2, 120)) / 4

    def within_one(truth, grades):
        return np.mean(truth == grades)

    _, predicted, truth = halves(p, y, metric=within_one)
    assert within_one(truth, predicted) > 0.65


def test_the_threshold_follows_the_costs_of_the_two_errors(rng):
    p = rng.random(6000)
    y = (rng.random(6000) < p).astype(int)

    def price(truth, labels):
        return np.mean(4 * ((truth == 1) & (labels == 0)) + ((truth == 0) & (labels == 1)))

    combiner = ensemble.fit([p], y, metric=price)
    assert combiner.predict([[0.14, 0.26]]).tolist() == [0, 1]  # the best threshold is 1 / (1 + 4)


def test_offsets_find_the_rare_classes(rng):
    shares = np.array([0.85, 0.1, 0.05])
    y = rng.choice(3, 4000, p=shares)
    p = softmax(np.eye(3)[y] + rng.normal(size=(1, 4000, 3)) + np.log(shares), axis=2)
    combiner, predicted, truth = halves(p, y, metric="f1_macro")
    plain = metrics.f1_score(truth, p[0, 2000:].argmax(axis=1), average="macro")
    assert metrics.f1_score(truth, predicted, average="macro") > plain + 0.04
    assert (combiner.predict_proba(p[:, 2000:]).argmax(axis=1) == predicted).all()


def test_a_temperature_tames_members_that_are_too_sure(rng):
    logits = rng.normal(size=4000)
    y = (rng.random(4000) < expit(logits)).astype(int)
    combiner = ensemble.fit([expit(1.6 * logits)] * 2, y)
    assert combiner.choice == "equal_weights+temperature"
    assert combiner.predict([[expit(1.6)]] * 2) == pytest.approx([expit(1)], abs=0.025)


def test_the_held_out_score_does_not_reward_fitting_noise(rng):
    combiner = ensemble.fit(*voters(rng, [0] * 40, 120, classes=2))
    assert max(combiner.validation.scores.values()) < 0.62


def test_groups_stay_in_one_fold(rng):
    errors, groups = rng.normal(size=(60, 20)).repeat(10, axis=1), np.arange(200) // 10
    assert ensemble.fit(errors, np.zeros(200) + 0.5).choice != "equal_weights"
    scores = ensemble.fit(errors, np.zeros(200) + 0.5, groups=groups).validation.scores
    assert scores["fitted_weights"] > 0.1


@pytest.mark.parametrize("names", [["a", "b", "c"], ["c", "b", "a"]])
def test_a_tie_goes_to_the_better_member(rng, names):
    votes, y = voters(rng, [0.6, 0.7, 0.65], 300, classes=3)
    names = np.array(names)
    for options in ({}, {"budget": 2}):
        combiner = ensemble.fit(names[votes], names[y], **options)
        best = names[np.mean(votes == y, axis=1).argmax()]
        assert combiner.predict(names[:, None]).tolist() == [best]


def test_each_question_may_have_its_own_answers(rng):
    votes, y = voters(rng, [0.7, 0.5, 0.4, 0.1, 0.1], 400, classes=30)
    own = 100 * np.arange(400)
    combiner, predicted, truth = halves(np.char.mod("$%d", votes + own), np.char.mod("%d", y + own))
    assert combiner.classes is None
    assert np.mean(np.strings.lstrip(predicted, "$") == truth) > 0.72


def test_a_member_that_skips_is_not_the_best_and_gaps_stay_gaps():
    y = list("abcd") * 10
    combiner = ensemble.fit({"one": ["a", None, None, None] * 10, "three": list("abca") * 10}, y)
    assert combiner.validation.scores["best_member"] == pytest.approx(0.75)
    assert combiner.coverage.tolist() == [0.25, 1]
    assert pd.isna(combiner.predict({"one": [None, "a"], "three": ["", "a"]})).tolist() == [1, 0]


def test_the_users_rule_says_which_answers_are_one():
    y = ["Paris", "Rome", "Oslo"] * 8
    answers = [[f"It is {city}" for city in y], ["no idea"] * 24]

    def last_word(answer):
        return None if answer == "no idea" else answer.split()[-1]

    combiner = ensemble.fit(answers, y, same=last_word)
    assert (combiner.validation.scores[combiner.choice], combiner.coverage[1]) == (1, 0)
    assert combiner.predict([["Surely Oslo"], ["no idea"]]).tolist() == ["Oslo"]
    with pytest.raises(InputError, match="same fails on the answer"):
        ensemble.fit(answers, y, same=float)


@pytest.mark.parametrize("form", ["values", "votes", "probabilities"])
def test_rows_without_a_label_are_left_out_and_counted(rng, form):
    p, y = voters(rng, [0.8, 0.5, 0.3], 300)
    p = {"votes": p, "values": p + rng.random(p.shape), "probabilities": np.eye(4)[p] * 0.6 + 0.1}[
        form
    ]
    partly = ensemble.fit(p, [*y[:100], *[None] * 200])
    assert partly.weights == pytest.approx(ensemble.fit(p[:, :100], y[:100]).weights)
    assert "100 of 300 samples" in str(partly)


def test_a_new_answer_among_the_unlabelled_rows_shows_that_answers_are_open(rng):
    votes, y = voters(rng, [0.8, 0.5, 0.3], 300)
    votes[:, -1] = 9
    assert ensemble.fit(votes, np.where(np.arange(300) < 100, y, np.nan)).predict(votes)[-1] == 9
    with pytest.raises(InputError, match="the label 9 at sample 299 .* the fit saw only 0, 1"):
        ensemble.fit(votes[:, :100], y[:100]).predict(votes)


def test_the_budget_buys_the_best_subset(rng):
    votes, y = voters(rng, [0.75, 0.6, 0.6, 0.6, 0.6, 0.1], 1500, classes=20)
    members, costs = dict(zip("abcdef", votes, strict=True)), [0.7, 0.1, 0.1, 0.1, 0.4, 0.1]
    by_name = dict(zip("fedcba", costs[::-1], strict=True))
    combiner = ensemble.fit(members, y, costs=by_name, budget=0.3)
    assert np.flatnonzero(combiner.weights).tolist() == [1, 2, 3]
    assert combiner.validation.scores["best_member"] < 0.7  # the best of all is too dear
    assert len(combiner.predict({name: members[name] for name in "dcb"})) == 1500
    panels = ensemble.fit(members, y, costs=costs).panels
    assert all(p.cost == pytest.approx(sum(map(by_name.get, p.members))) for p in panels)
    assert (np.diff([(p.cost, p.score) for p in panels], axis=0) > 0).all()
    assert panels[0].high < 0 == panels[-1].high


def test_the_certificate_is_clopper_and_pearsons_on_rows_that_the_fit_never_saw(rng):
    votes, y = voters(rng, [0.8, 0.7, 0.6], 400)
    combiner = ensemble.fit(votes, y, holdout=0.25)
    failed = int(combiner.certificate.assumptions[-1].split()[-2])
    interval = stats.binomtest(failed, 100, alternative="less").proportion_ci()
    assert combiner.certificate.bound == pytest.approx(interval.high)
    assert "300 of 400" in str(combiner)
    wrong = np.sum(combiner.predict(votes) != y)
    assert 0 < failed < wrong


def test_the_certificate_holds_where_the_fit_could_learn_the_noise():
    bounds = []
    for rng in map(np.random.default_rng, range(12)):
        bounds.append(ensemble.fit(*voters(rng, [0] * 12, 40, 2), holdout=0.5).certificate.bound)
    assert np.sum(np.array(bounds) < 0.5) <= 2


def test_a_group_counts_once_in_the_certificate(rng):
    votes, y = voters(rng, [0.8, 0.7], 400)
    combiner = ensemble.fit(votes, y, holdout=0.5, groups=np.arange(400) // 10)
    assert "rests on 20 samples" in combiner.certificate.assumptions[-1]
    assert "200 of 400" in str(combiner)


def test_the_thirty_published_models_are_certified_under_3_2_percent(cifar):
    assert 0.02 < ensemble.fit(*cifar, holdout=0.5).certificate.bound < 0.032


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"costs": [1]}, "one cost per member"),
        ({"costs": {"a": 1}}, "none for b"),
        ({"costs": [1, -1]}, "negative"),
        ({"costs": [2, 3], "budget": 1}, "the cheapest member costs 2"),
        ({"holdout": 1}, "a share"),
        ({"holdout": 0.99}, "fewer than two"),
        ({"holdout": 0.5, "loss": "squared"}, "bounds an error rate"),
        ({"same": str, "loss": "squared"}, "same is for votes"),
        ({"y": [None] * 10}, "no row has a label"),
        ({"y": None}, "no labels"),
        ({"y": [0, 1, None]}, "has length 10, but y has 3"),
    ],
)
def test_what_cannot_be_fitted_says_why(options, text):
    with pytest.raises(InputError, match=text):
        ensemble.fit({"a": [0, 1] * 5, "b": [1] * 10}, **{"y": [0, 1] * 5} | options)
