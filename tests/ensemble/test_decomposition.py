import json
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr, softmax
from threadpoolctl import threadpool_limits

from diversa import InputError, ensemble

# The random cases are full of ties on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:the vote is tied")

LOSSES = ["squared", "cross_entropy", "zero_one"]
FORMS = [*((loss, False) for loss in LOSSES), ("cross_entropy", True)]
seeds = st.integers(0, 2**32 - 1)


def numbers(parts):
    fields = {k: v for k, v in vars(parts).items() if k != "loss" and v is not None}
    del fields["_names"]
    return np.hstack(list(fields.values())).astype(float)


def test_the_thirty_published_models(cifar):
    d = ensemble.decompose(*cifar, loss="zero_one")
    found = [d.ensemble_loss, d.member_loss, d.diversity, d.bound, d.member_losses[d.best_member]]
    assert found == pytest.approx([0.03, 0.06916, 0.039042, 0.120472, 0.0289], abs=1e-12)
    assert d.effective_members == pytest.approx(12.68265, abs=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
@given(seed=seeds)
def test_every_field_follows_its_definition(draw, brute_loss, oracle, loss, seed):
    c = draw(loss, seed)
    d, m = ensemble.decompose(c.p, c.y, loss=loss, weights=c.w), len(c.w)
    assert d.ensemble_loss == pytest.approx(brute_loss(loss, c.p, c.y, c.w))
    assert d.member_losses == pytest.approx([brute_loss(loss, c.p, c.y, w) for w in np.eye(m)])
    assert d.member_loss == pytest.approx(c.w @ d.member_losses)
    assert d.best_member == d.member_losses.argmin()
    without = [brute_loss(loss, c.p, c.y, w) if w.any() else np.inf for w in c.w * (1 - np.eye(m))]
    assert d.loss_without == pytest.approx(without)
    if loss == "squared":
        f, residuals = c.p, c.p - c.y
    elif loss == "zero_one":
        f, residuals = (c.p != c.y)[:, :, None] * 1.0, np.eye(30)[c.p] - np.eye(30)[c.y]
    else:
        true = c.p[:, range(len(c.y)), c.y, None]
        f, residuals = true / true[c.w > 0].max(axis=0) / 2**0.5, c.p - np.eye(c.p.shape[2])[c.y]
        assert d.averaged_accuracy == np.mean(np.tensordot(c.w, c.p, 1).argmax(axis=1) == c.y)
    mean = np.tensordot(c.w, f, 1)
    assert d.sample_diversity == pytest.approx(np.tensordot(c.w, (f - mean) ** 2, 1).mean(axis=1))
    assert d.variance == pytest.approx(c.w @ np.mean((f - mean.mean(axis=0)) ** 2, axis=(1, 2)))
    centered = (f - f.mean(axis=1, keepdims=True)).reshape(m, -1)
    assert d.covariance == pytest.approx(c.w @ centered @ centered.T @ c.w / centered.shape[1])
    rows = residuals.reshape(m, -1)
    rows = np.c_[rows, ~rows.any(axis=1)]  # perfect members share a direction of their own
    assert d.effective_members == pytest.approx(oracle(rows, 1, c.w))


@pytest.mark.parametrize(("loss", "tight"), FORMS)
@given(seed=seeds)
def test_the_theorems(draw, loss, tight, seed):
    c, alpha, slack = draw(loss, seed), 4 if loss == "zero_one" else 1, 1e-12
    d = ensemble.decompose(c.p, c.y, loss=loss, weights=c.w, tight=tight)
    assert d.bound == pytest.approx(alpha * (d.member_loss - d.diversity))
    assert d.ensemble_loss <= d.bound + slack
    assert 0 <= d.diversity <= min(d.member_loss, d.gap) + slack
    assert d.diversity == pytest.approx(d.variance - d.covariance)
    assert d.gain == pytest.approx(d.member_loss - d.ensemble_loss)
    assert d.gap == pytest.approx(d.member_loss - d.ensemble_loss / alpha)
    assert 1 <= d.effective_members <= np.count_nonzero(c.w)
    margin = d.diversity - (d.member_loss - d.member_losses.min() / alpha)
    assert d.beats_best_condition == (margin > 1e-11)
    assert not d.beats_best_condition or d.ensemble_loss < d.member_losses.min()
    if loss == "squared":
        assert d.ensemble_loss == pytest.approx(d.bound)
    if tight:
        assert d.diversity >= ensemble.decompose(c.p, c.y, loss=loss, weights=c.w).diversity - slack


@pytest.mark.parametrize(("loss", "tight"), FORMS)
@given(seed=seeds, copies=st.integers(1, 11))
def test_identical_members_have_no_diversity(draw, loss, tight, seed, copies):
    c = draw(loss, seed)
    d = ensemble.decompose([c.p[0]] * copies, c.y, loss=loss, tight=tight)
    assert (d.diversity, d.beats_best_condition) == (0, False)
    assert d.effective_members == pytest.approx(1)


@pytest.mark.parametrize("gap", [1e-9, 1e-5, 0.099, 0.101, 0.9, 1 - 1e-12])
def test_the_tight_form_matches_high_precision(gap):
    p = [0.5, 0.5 * (1 - gap)]
    with mpmath.workdps(80):
        ratio = mpmath.mpf(p[1]) / p[0]
        x = (1 + ratio) / 2
        h = mpmath.log(x) / (1 - x) ** 2 + 1 / (x * (1 - x))
        expected = float(h * (1 - x) ** 2)
    d = ensemble.decompose([[p[0]], [p[1]]], [1], loss="cross_entropy", tight=True)
    assert d.diversity == pytest.approx(expected, rel=1e-12 / gap**0.7, abs=0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("form", [torch.tensor, lambda p: list(torch.tensor(p)), np.ndarray.tolist])
def test_blocks_and_containers_change_nothing(draw, monkeypatch, loss, form):
    c = draw(loss, 3, m=4, n=300)
    whole = ensemble.decompose(c.p, c.y, loss=loss, weights=c.w)
    for task in ("_task.Task", "_votes.Votes"):
        monkeypatch.setattr(f"diversa.ensemble.inputs.{task}.cells", 1)
    parts = ensemble.decompose(form(c.p), torch.tensor(c.y), loss=loss, weights=torch.tensor(c.w))
    assert numbers(parts) == pytest.approx(numbers(whole))


@pytest.mark.parametrize("classes", [3, 500])
def test_a_vote_that_is_counted_in_several_runs_is_the_mode(rng, classes):
    votes = rng.integers(classes, size=(100, 4000))
    y = votes[0]
    modes = np.array([np.bincount(sample).argmax() for sample in votes.T])
    result = ensemble.decompose(votes, y, loss="zero_one")
    assert result.ensemble_loss == pytest.approx(np.mean(modes != y), abs=1e-12)
    assert ensemble.combine(votes, loss="zero_one").tolist() == modes.tolist()


def test_memory_does_not_follow_the_input(rng):
    p, y = rng.random((4, 40_000, 200), dtype="float32"), rng.integers(0, 200, 40_000)
    p /= p.sum(axis=2, keepdims=True)
    tracemalloc.start()
    with threadpool_limits(2):
        ensemble.decompose(p, y, loss="cross_entropy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < p.nbytes / 4


class TestOrdinaryInput:
    @pytest.mark.parametrize(
        "names",
        [
            ["cat", "dog"],
            [False, True],
            [-1, 1],
            [3, 10**12],
            [2.0, 5.0],
            np.array(["a", "b"], "O"),
        ],
    )
    def test_any_labels(self, rng, names):
        p, y, names = rng.integers(0, 2, (4, 50)), rng.integers(0, 2, 50), np.asarray(names)
        found = ensemble.decompose(names[p], pd.Series(names[y]), loss="zero_one")
        assert numbers(found) == pytest.approx(numbers(ensemble.decompose(p, y, loss="zero_one")))

    def test_a_tie_goes_to_the_smallest_label(self):
        def errs(truth, **options):
            return ensemble.decompose(y=[truth], loss="zero_one", **options).ensemble_loss

        votes = {"predictions": [["b"], ["b"], ["a"]], "weights": [0.1, 0.2, 0.3]}
        assert (errs("a", **votes), errs("b", **votes)) == (0, 1)
        assert errs("a", predictions=[[[0.9, 0.1]], [[0.2, 0.8]]], classes=["b", "a"]) == 0

    @pytest.mark.parametrize("loss", ["cross_entropy", "zero_one"])
    def test_one_column_and_named_classes(self, rng, loss):
        p, y = rng.random((3, 40)), rng.integers(0, 2, 40)
        two, words = np.stack([1 - p, p], axis=2), np.array(["ham", "spam"])[y]
        frames = [pd.DataFrame(x, columns=["ham", "spam"]) for x in two]
        frames[1] = frames[1][["spam", "ham"]]
        expected = pytest.approx(numbers(ensemble.decompose(two, y, loss=loss)))
        for arguments, classes in [
            ((p, y), None),
            ((p[:, :, None], y == 1), None),
            ((p, 2 * y - 1), None),
            ((p, words), ["ham", "spam"]),
            ((two[:, :, ::-1], words), ["spam", "ham"]),
            ((frames, words), None),
        ]:
            assert numbers(ensemble.decompose(*arguments, loss=loss, classes=classes)) == expected

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_half_precision_sums_only_roughly(self, dtype):
        generator = torch.Generator().manual_seed(0)
        p = torch.randn(3, 200, 100, generator=generator, requires_grad=True).softmax(dim=2)
        y = torch.randint(100, (200,), generator=generator)
        half, full = (ensemble.decompose(x, y, loss="cross_entropy") for x in (p.to(dtype), p))
        assert half.ensemble_loss == pytest.approx(full.ensemble_loss, rel=1e-3)

    @pytest.mark.parametrize("tight", [False, True])
    @pytest.mark.parametrize(
        ("good", "weights", "infinite"),
        [(0.8, [1, 1], (True, False)), (0.8, [1, 0], (False, False)), (0.0, [1, 1], (True, True))],
    )
    def test_a_zero_probability_is_infinite_and_named(self, tight, good, weights, infinite):
        members = {"good": [good, 0.6], "rash": [0.0, 0.9]}
        with pytest.warns(RuntimeWarning, match="member 'rash'.* probability of 0"):
            d = ensemble.decompose(
                members, [1, 1], loss="cross_entropy", weights=weights, tight=tight
            )
        assert (d.member_loss == np.inf, d.ensemble_loss == np.inf) == infinite
        assert not np.isnan(numbers(d)).any()
        assert json.loads(json.dumps(d.to_dict(), allow_nan=False))["member_losses"][1] == "inf"

    def test_labels_on_another_scale_are_pointed_out(self, rng):
        y = rng.integers(0, 2, 100)
        with pytest.warns(UserWarning, match="member 1 .* never has, such as -1"):
            ensemble.decompose([y, 2 * y - 1], y, loss="zero_one")
        y = rng.integers(0, 10, 500)
        with pytest.warns(UserWarning, match="member 0 .* never has, such as 0"):
            ensemble.decompose([y], y + 1, loss="zero_one")

    def test_named_outputs_go_by_name(self):
        y = pd.DataFrame({"a": [0.0, 0.0], "b": [1.0, 1.0], "c": [5.0, 5.0]})
        members = [y[["b", "c", "a"]], y[["c", "b", "a"]] + 1]
        assert ensemble.decompose(members, y, loss="squared").member_losses.tolist() == [0, 1]

    @pytest.mark.parametrize("form", [dict, pd.Series])
    def test_named_weights_go_by_name(self, form):
        members, weights = {"a": [0, 0], "b": [1, 1]}, form({"b": 1, "a": 0})
        assert (
            ensemble.decompose(members, [1, 1], loss="squared", weights=weights).ensemble_loss == 0
        )


P = np.full((2, 3, 4), 0.25)


@pytest.mark.parametrize(
    ("p", "y", "loss", "options", "message"),
    [
        ([P[0], np.log(P[1])], [0, 1, 2], "cross_entropy", {}, "member 1 .* softmax"),
        ([P[0], P[1] * 2], [0, 1, 2], "cross_entropy", {}, "member 1 .* sum .* softmax"),
        (
            [[0.5, 0.1], [0.2, 1.7]],
            [0, 1],
            "zero_one",
            {},
            "member 1 has 1.7 at sample 1.* sigmoid",
        ),
        (P.swapaxes(0, 1), [0, 1, 2], "cross_entropy", {}, r"swapped.*predictions, 0, 1\)"),
        (P.swapaxes(1, 2), [0, 1, 2], "cross_entropy", {}, r"swapped.*predictions, 1, 2\)"),
        ([[0, 1], [0, 1], [1, 1]], [0, 1, 1], "zero_one", {}, "swapped"),
        ([[0, 1], [0]], [0, 1], "zero_one", {}, "member 1 has length 1, but y has 2"),
        ([P[0], P[1][:, :3]], [0, 1, 2], "cross_entropy", {}, "member 1 has shape"),
        *(
            ([[0, 1], [1, np.nan]], [0, 1], loss, {}, "member 1 has nan at sample 1")
            for loss in ("squared", "cross_entropy")
        ),
        ([[0, 1]], [0, np.nan], "squared", {}, "y: row 1"),
        ([[0, 1]], ["no", "yes"], "zero_one", {}, "member 0 has numbers .* y has text"),
        ([[0, 2]], [0, 1], "cross_entropy", {}, "needs probabilities"),
        ([[0, 1]], [0.5, 1], "zero_one", {}, 'loss="squared"'),
        (P, ["a", "b", "c"], "cross_entropy", {}, "classes="),
        (P, [1, 2, 4], "cross_entropy", {}, "label 4, which is not a column index"),
        (P, [0, 1, 2], "cross_entropy", {"classes": [0, 1, 2]}, "each of the 4 columns"),
        (P, np.eye(3, 4), "cross_entropy", {}, "one-hot"),
        (P, [0, 1, 2], "squared", {}, "4 outputs per sample, but y has 1"),
        ([0, 1], [0, 1], "zero_one", {}, r"pass \[predictions\]"),
        ([], [0, 1], "zero_one", {}, "no members"),
        ([[]], [], "zero_one", {}, "no samples"),
        ([[0, 1]], [0, 1], "hinge", {}, "loss must be"),
        ([[0, 1]], [0, 1], "squared", {"tight": True}, "tight form"),
        ([[0, 1]], [0, 1], "squared", {"weights": [1, 1]}, "one weight per member"),
        ([[0, 1]], [0, 1], "squared", {"weights": [-1]}, "negative"),
    ],
)
def test_bad_input_names_the_member_and_the_fix(p, y, loss, options, message):
    with pytest.raises(InputError, match=message):
        ensemble.decompose(p, y, loss=loss, **options)


@pytest.mark.parametrize("seed", range(8))
def test_the_pools_loss_is_the_members_loss_less_their_divergence_from_it(draw, seed):
    c = draw("cross_entropy", seed)
    parts = ensemble.decompose(c.p, c.y, loss="cross_entropy", weights=c.w)
    pool = softmax(np.tensordot(c.w, np.log(c.p), 1), axis=1)
    divergences = [rel_entr(pool, member).sum(axis=1).mean() for member in c.p]
    assert parts.pool_loss == pytest.approx(-np.log(pool[np.arange(len(c.y)), c.y]).mean())
    assert parts.pool_diversity == pytest.approx(c.w @ divergences, abs=1e-12)


def test_effective_votes_are_kishs(rng):
    y = rng.integers(0, 4, 500)
    votes = np.where(rng.random(500) + rng.random((6, 500)) < 1.2, y, rng.integers(0, 4, (6, 500)))
    mean = np.corrcoef(votes != y)[np.triu_indices(6, 1)].mean()
    found = ensemble.decompose(votes, y, loss="zero_one", ties="split").effective_votes
    assert found == pytest.approx(6 / (1 + 5 * mean))
    assert ensemble.decompose([y, y, y], y, loss="zero_one").effective_votes == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:member 0 often")
def test_a_bound_that_says_nothing_is_not_shown():
    y = np.arange(300) % 3
    weak, strong = ([np.where(np.arange(300) < n, y, 3)] * 3 for n in (170, 290))
    assert ensemble.decompose(weak, y, loss="zero_one").bound > 1
    assert "bound" not in ensemble.decompose(weak, y, loss="zero_one")._repr_html_()
    assert "bound" in ensemble.decompose(strong, y, loss="zero_one")._repr_html_()
