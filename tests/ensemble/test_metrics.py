"""Combining, and weights for the user's metric. scikit-learn's metrics are the oracle."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog, minimize
from scipy.special import softmax
from sklearn import metrics

from diversa import InputError, ensemble

ORACLES = {
    "mae": metrics.mean_absolute_error,
    "rmse": metrics.root_mean_squared_error,
    "log_loss": metrics.log_loss,
    "brier": lambda y, p, **k: np.average(
        (p - y) ** 2 if p.ndim == 1 else ((p - np.eye(3)[y]) ** 2).sum(1),
        weights=k["sample_weight"],
    ),
    "roc_auc": lambda y, p, **k: metrics.roc_auc_score(y, p, multi_class="ovr", **k),
    "accuracy": lambda y, p, **k: metrics.accuracy_score(y, labels(p), **k),
    "f1_macro": lambda y, p, **k: metrics.f1_score(y, labels(p), average="macro", **k),
}
CASES = [
    *((metric, "values") for metric in ("mae", "rmse")),
    *(
        (metric, form)
        for metric in ("log_loss", "brier", "roc_auc", "accuracy", "f1_macro")
        for form in ("one column", "columns")
    ),
    *((metric, "votes") for metric in ("accuracy", "f1_macro")),
]
LOSS_OF = {"values": "squared", "votes": "zero_one"}


def labels(p):
    if p.dtype.kind == "i":
        return p
    return (p > 0.5).astype(int) if p.ndim == 1 else p.argmax(axis=1)


def case(form, seed=0, m=5, n=300):
    """Members that get worse from the first to the last."""
    rng = np.random.default_rng(seed)
    noise = np.linspace(1.3, 3, m)[:, None]
    if form == "values":
        y = rng.normal(size=n)
        return y + noise * rng.standard_t(2, size=(m, n)) + rng.normal(size=n), y, "squared"
    y = rng.choice(3, n, p=[0.6, 0.3, 0.1]) % (2 if form == "one column" else 3)
    p = softmax(2 * np.eye(3)[y] + noise[:, :, None] * rng.normal(size=(m, n, 3)), axis=2)
    p = {"one column": p[:, :, 1], "columns": p, "votes": p.argmax(axis=2)}[form]
    return p, y, LOSS_OF.get(form, "cross_entropy")


def cost(metric, p, y, loss, weights, sample_weight=None):
    combined = ensemble.combine(p, loss=loss, weights=weights)
    value = ORACLES[metric](y, combined, sample_weight=sample_weight)
    return -value if metric in ("roc_auc", "accuracy", "f1_macro") else value


@pytest.mark.parametrize("loss", ["squared", "cross_entropy", "zero_one"])
@pytest.mark.parametrize("seed", range(8))
def test_the_combination_has_the_ensembles_loss(draw, brute_loss, loss, seed):
    c = draw(loss, seed)
    combined = ensemble.combine(c.p, loss=loss, weights=c.w)
    assert combined.shape == c.p.shape[1:]
    assert brute_loss(loss, combined[None], c.y, [1]) == pytest.approx(
        brute_loss(loss, c.p, c.y, c.w)
    )


def test_a_combination_is_in_the_users_own_terms():
    p = {"a": [[0.6, 0.4], [0.2, 0.8]], "b": [[0.4, 0.6], [0.4, 0.6]]}
    given = {"predictions": p, "classes": ["dog", "cat"]}
    mean = ensemble.combine(**given, loss="cross_entropy", weights={"b": 1, "a": 3})
    assert mean == pytest.approx(np.array([[0.55, 0.45], [0.25, 0.75]]))
    assert ensemble.combine(**given, loss="zero_one").tolist() == ["cat", "cat"]
    assert ensemble.combine(**given, loss="zero_one", weights=[2, 1]).tolist() == ["dog", "cat"]
    frames = [
        pd.DataFrame(p["a"], columns=["dog", "cat"]),
        pd.DataFrame(p["b"], columns=["cat", "dog"]),
    ]
    assert ensemble.combine(frames, loss="cross_entropy")[0] == pytest.approx([0.6, 0.4])
    assert ensemble.combine([[0.2], [0.6]], loss="cross_entropy") == pytest.approx([0.4])
    assert ensemble.combine([[-7, 10**9]] * 2, loss="zero_one").tolist() == [-7, 10**9]


@pytest.mark.parametrize(("metric", "form"), CASES)
@pytest.mark.parametrize("weighted", [False, True])
def test_each_metric_is_scikit_learns(metric, form, weighted, rng):
    p, y, loss = case(form)
    counts = rng.integers(0, 4, len(y)) if weighted else None
    result = ensemble.cross_validate(
        p, y, loss=loss, metric=metric, sample_weight=counts, fit_weights=False
    )
    expected = abs(cost(metric, p, y, loss, None, counts))
    assert result.scores["equal_weights"] == pytest.approx(expected)


@pytest.mark.parametrize(("metric", "form"), CASES)
def test_fitted_weights_beat_equal_ones_and_every_member(metric, form):
    p, y, loss = case(form, n=600)
    fitted = cost(metric, p, y, loss, ensemble.fit_weights(p, y, loss=loss, metric=metric))
    assert fitted < min(cost(metric, p, y, loss, w) for w in [None, *np.eye(5)])
    weights = ensemble.prune(p, y, 3, loss=loss, metric=metric)
    assert np.count_nonzero(weights) <= 3
    assert cost(metric, p, y, loss, weights) <= cost(metric, p, y, loss, [1, 1, 1, 0, 0])


@pytest.mark.parametrize(
    ("metric", "form"), [c for c in CASES if c[0] in ("rmse", "log_loss", "brier")]
)
def test_the_smooth_convex_metrics_reach_their_optimum(metric, form, rng):
    p, y, loss = case(form, m=4, n=100)
    counts = rng.random(100)
    weights = ensemble.fit_weights(p, y, loss=loss, metric=metric, sample_weight=counts)
    other = minimize(
        lambda w: cost(metric, p, y, loss, w, counts), [0.25] * 4, bounds=[(1e-9, 1)] * 4, tol=1e-12
    )
    assert cost(metric, p, y, loss, weights, counts) <= other.fun * (1 + 1e-8)


def test_log_loss_meets_the_conditions_for_an_optimum_on_many_samples():
    p, y, loss = case("columns", m=30, n=8000)
    weights = ensemble.fit_weights(p, y, loss=loss, metric="log_loss")
    true = p[:, np.arange(8000), y]
    assert (true / (weights @ true)).mean(axis=1).max() < 1 + 1e-7


@pytest.mark.parametrize("kind", ["plain", "whole numbers", "copies", "wild", "tiny", "few"])
def test_mae_is_the_whole_linear_programmes(kind):
    from scipy import sparse

    p, y, _ = case("values", m=6, n=6 if kind == "few" else 2100)
    if kind == "whole numbers":
        p, y = p.round(), y.round()
    if kind == "copies":
        p[3:] = p[:3]
    m, n = p.shape
    rows = sparse.block_array([[p.T, sparse.eye(n), -sparse.eye(n)], [np.ones((1, m)), None, None]])
    best = linprog(np.r_[np.zeros(m), np.ones(2 * n)], A_eq=rows, b_eq=np.r_[y, 1]).fun / n
    scale = 1e-12 if kind == "tiny" else 1
    if kind == "wild":
        p = np.vstack([p, 1e9 * p[0, ::-1]])
    weights = ensemble.fit_weights(p * scale, y * scale, loss="squared", metric="mae")
    assert np.abs(weights @ p - y).mean() <= best * (1 + 1e-7)


@pytest.mark.parametrize(("metric", "form"), CASES)
def test_copies_and_a_perfect_member_are_no_obstacle(metric, form):
    p, y, loss = case(form, n=400)
    perfect = np.eye(3)[y] if form == "columns" else y.astype(p.dtype)
    for members in ([p[0]], [p[0]] * 3, [p[1], perfect, p[2]], [perfect] * 2):
        weights = ensemble.fit_weights(members, y, loss=loss, metric=metric)
        best = min(cost(metric, [member], y, loss, None) for member in members)
        assert cost(metric, members, y, loss, weights) <= best + 1e-6


@pytest.mark.parametrize(("metric", "form"), CASES)
def test_a_mask_unmasks_a_member_that_memorized(metric, form):
    p, y, loss = case(form, m=2, n=1500)
    perfect = np.eye(3)[y] if form == "columns" else y
    p[1, 200:] = perfect[200:]
    mask = [np.ones(1500, bool), np.arange(1500) < 200]
    given = {"predictions": p, "y": y, "loss": loss, "metric": metric}
    fooled, masked = (
        ensemble.fit_weights(**given, mask=given_mask)[1] for given_mask in (None, mask)
    )
    assert masked < min(0.5, fooled - 0.05)


def test_a_function_gets_what_combine_gives():
    p, y, loss = case("values")
    best = cost("mae", p, y, loss, ensemble.fit_weights(p, y, loss=loss, metric="mae"))
    weights = ensemble.fit_weights(p, y[:, None], loss=loss, metric=lambda y, c: abs(y - c).mean())
    assert cost("mae", p, y, loss, weights) == pytest.approx(best, rel=1e-4)
    p, y, _ = case("columns", n=60)
    words, calls = np.array(["z", "a", "m"]), []
    for loss in ("cross_entropy", "zero_one"):
        calls.clear()
        given = {"predictions": p, "loss": loss, "classes": words}
        ensemble.fit_weights(**given, y=words[y], metric=lambda *pair: calls.append(pair) or 0)
        assert calls[0][0].tolist() == words[y].tolist()
        assert calls[0][1] == pytest.approx(ensemble.combine(**given))


@pytest.mark.parametrize(
    ("form", "function"),
    [
        ("values", metrics.r2_score),
        ("values", lambda y, values: -np.abs(y - values).mean()),
        ("votes", lambda y, votes: np.mean(y == votes)),
        ("columns", metrics.log_loss),
        ("columns", metrics.matthews_corrcoef),
        ("one column", lambda y, labels: np.mean(y != labels)),
        ("one column", metrics.roc_auc_score),
    ],
)
def test_a_functions_direction_and_input_are_found(form, function):
    p, y, loss = case(form, m=2, n=100)
    p[1] = p[1, ::-1].copy()
    assert ensemble.fit_weights(p, y, loss=loss, metric=function)[0] > 0.5


def test_a_ranking_function_gets_the_second_of_two_columns():
    p, y, loss = case("one column", m=1)
    result = ensemble.cross_validate(
        np.stack([1 - p, p], axis=2), y, loss=loss, metric=metrics.roc_auc_score
    )
    assert result.higher_is_better
    assert result.scores["equal_weights"] == pytest.approx(metrics.roc_auc_score(y, p[0]))


def test_many_classes_are_judged_whole_and_searched_among_their_contenders(rng):
    y = rng.integers(0, 60, 400)
    noise = np.array([1, 1.2, 3])[:, None, None] * rng.normal(size=(3, 400, 60))
    p = softmax(2.5 * np.eye(60)[y] + noise, axis=2)
    for members, loss in ((p, "cross_entropy"), (p.argmax(axis=2), "zero_one")):
        equal = cost("f1_macro", members, y, loss, None)
        assert at_equal_weights("f1_macro", members, y, loss) == pytest.approx(-equal)
        weights = ensemble.fit_weights(members, y, loss=loss, metric="f1_macro")
        assert cost("f1_macro", members, y, loss, weights) < equal - 0.05


@pytest.mark.parametrize(
    ("form", "options", "text"),
    [
        ("values", {"metric": "r2"}, "must be one of mae, rmse"),
        ("values", {"metric": "accuracy"}, "Make loss cross_entropy"),
        ("values", {"metric": "roc_auc"}, "300 different values"),
        ("votes", {"metric": "log_loss"}, "Make loss cross_entropy"),
        ("columns", {"metric": "mae"}, "Make loss squared"),
        ("values", {"metric": lambda y, c: y - c}, "return one number"),
        ("values", {"metric": lambda y, c: np.nan}, "NaN"),
        ("values", {"metric": lambda y, c: 0, "sample_weight": [1] * 300}, "would ignore"),
        ("votes", {"metric": metrics.get_scorer("accuracy")}, "metric is a scorer"),
        ("values", {"metric": metrics.f1_score}, "f1_score fails on these predictions"),
        ("values", {"sample_weight": [1, 2]}, "one weight per sample"),
        ("values", {"sample_weight": [-1] * 300}, "negative"),
    ],
)
def test_what_cannot_be_fitted_says_why(form, options, text):
    p, y, loss = case(form)
    with pytest.raises(InputError, match=text):
        ensemble.fit_weights(p, y, loss=loss, **options)


def at_equal_weights(metric, p, y, loss="cross_entropy", **options):
    result = ensemble.cross_validate(p, y, loss=loss, metric=metric, fit_weights=False, **options)
    return result.scores["equal_weights"]


@pytest.mark.parametrize("loss", ["cross_entropy", "squared"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_roc_auc_gives_half_credit_to_scores_that_tie_on_paper(rng, loss, is_weighted):
    y = rng.integers(0, 2, 300)
    tenths, mass = rng.integers(1, 8, (3, 300)) + y, rng.random(300) if is_weighted else None
    expected = metrics.roc_auc_score(y, tenths.sum(axis=0), sample_weight=mass)  # exact sums
    found = at_equal_weights("roc_auc", tenths / 10, y, loss, sample_weight=mass)
    assert found == pytest.approx(expected, abs=1e-12)


def test_the_smallest_class_wins_where_probabilities_tie_on_paper(rng):
    tenths = rng.multinomial(10, [1 / 3] * 3, (3, 300))
    assert at_equal_weights("accuracy", tenths / 10, tenths.sum(axis=0).argmax(axis=1)) == (
        pytest.approx(1)
    )


def test_macro_f1_leaves_out_a_class_that_neither_occurs_nor_is_predicted():
    p, y, _ = case("columns")
    p = np.pad(p, [(0, 0), (0, 0), (0, 1)])
    expected = metrics.f1_score(y, p.mean(axis=0).argmax(axis=1), average="macro")
    assert at_equal_weights("f1_macro", p, y) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log_loss_clips_a_probability_of_0_as_scikit_learn_does(dtype):
    p, y = np.array([0, 1e-10, 0.5, 0.25, 0.75, 1], dtype), [1, 1, 0, 0, 1, 1]
    assert at_equal_weights("log_loss", [p, p], y) == pytest.approx(metrics.log_loss(y, p))
