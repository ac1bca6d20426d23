import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import binom

import diversa as dv
from diversa.curate._order import has_order
from diversa.kernels._resolve import similarity_of


def expected_score(shares, n):
    """The exponential of the expected entropy of n draws of unlike kinds."""
    k = np.arange(1, n + 1)[:, None]
    return np.exp(-(binom.pmf(k, n, shares) * k / n * np.log(k / n)).sum())


def one_hot(kinds):
    return np.eye(kinds.max() + 1, dtype="float32")[kinds]


def test_the_curve_and_its_prediction_follow_the_closed_form(rng):
    shares = 1 / np.arange(1, 301)
    shares /= shares.sum()
    result = dv.saturation(one_hot(rng.choice(300, 2100, p=shares)))
    assert result.sizes.tolist()[-3:] == [525, 1050, 2100]
    expected = [expected_score(shares, n) for n in result.sizes]
    assert result.scores == pytest.approx(expected, rel=0.15)
    assert result.predict(result.sizes) == pytest.approx(result.scores)
    low, high = result.interval(21_000)
    assert result.scores[-1] * 0.9 < low < expected_score(shares, 21_000) < high < 1.35 * low


def test_images_are_predicted_where_their_own_score_is_far_too_low(fashion):
    result = dv.saturation(fashion[:1000] / 255, kernel=dv.kernels.RBF(6))
    exact = 167.99  # that of the first 10,000
    assert result.scores[-1] < 0.65 * exact
    assert result.predict(10_000) == pytest.approx(exact, rel=0.06)


def test_unlike_texts_keep_growing_and_copies_do_not():
    unlike = dv.saturation([f"w{i}" for i in range(64)])
    assert (unlike.predict(640), unlike.new_share) == (pytest.approx(640, rel=1e-3), 1)
    # A source of 2,000 kinds gives no repeat in 64 draws a third of the time.
    assert unlike.interval(640)[0] < expected_score(np.full(2000, 1 / 2000), 640)
    copies = dv.saturation(["a"] * 64)
    assert (copies.predict(640), copies.new_share) == (pytest.approx(1), 0)


def test_the_new_share_counts_the_rows_that_stand_alone():
    assert dv.saturation(one_hot(np.array([*range(10), *[10, 11, 12] * 10]))).new_share == 0.25


def test_cosine_never_predicts_more_than_its_columns(rng):
    result = dv.saturation(rng.normal(size=(32, 40)))
    assert result.predict(1e6) <= result.interval(1e6)[1] == 40


def test_bad_input_is_named(rng):
    with pytest.raises(dv.InputError, match="at least 32"):
        dv.saturation(rng.normal(size=(31, 3)))
    with pytest.raises(dv.InputError, match="1 or more"):
        dv.saturation(rng.normal(size=(32, 3))).predict(0.5)


def test_the_command_gives_the_librarys_figures(cli, tmp_path, rng):
    np.save(path := tmp_path / "x.npy", x := rng.normal(size=(40, 30)))
    assert cli.json("score", path, "--saturation")["saturation"] == dv.saturation(x).to_dict()
    assert "Twice the samples would raise" in cli.run("score", path, "--saturation").stdout
    assert "does not go with" in cli.error("score", path, "--saturation", "--truncate", 3)


def test_answers_in_the_order_of_their_prompts_widen_the_interval(shared, rng):
    texts = dv.read(shared / "generations.jsonl", column="text").samples[:200]
    truth, result = dv.vendi(texts), dv.saturation(texts[:100])
    shuffled = dv.saturation(rng.permutation(texts[:100]))
    assert (result.drifts, shuffled.drifts) == (True, False)
    low, high = result.interval(200)
    assert low < shuffled.predict(200) < shuffled.interval(200)[1] < truth < high


@pytest.mark.parametrize("change", ["runs", "moves", "narrows", "broadens"])
def test_the_widened_interval_holds_a_source_that_changes(rng, change):
    x, time = rng.normal(size=(400, 4)), np.linspace(0, 1, 400)[:, None]
    x = {
        "runs": np.repeat(x[:100], 4, axis=0),
        "moves": x + 8 * time,
        "narrows": x * np.exp(-2 * time),
        "broadens": x * np.exp(2 * time - 1),
    }[change]
    kernel = dv.kernels.RBF(1)
    result = dv.saturation(x[:200], kernel=kernel)
    low, high = result.interval(400)
    assert result.drifts
    assert low < dv.vendi(x, kernel=kernel) < high


def test_shuffled_rows_seldom_seem_ordered(rng):
    kinds = (one_hot(rng.zipf(1.5, 32) % 50) for _ in range(400))
    assert sum(has_order(similarity_of("cosine", x, None), rng) for x in kinds) <= 4


def test_an_order_that_hardly_moves_the_score_is_no_drift(rng):
    x = np.repeat(rng.normal(size=(2000, 4)), 2, axis=0)
    assert has_order(similarity_of("cosine", x, None), rng)
    assert not dv.saturation(x).drifts


def test_a_drift_is_told_wherever_the_prediction_is(cli, tmp_path):
    np.save(path := tmp_path / "x.npy", x := one_hot(np.arange(40) // 4))
    result = dv.saturation(x)
    with pytest.warns(UserWarning, match="merely sorted. If so, shuffle them"):
        result.predict(80)
    assert result.predict(40) == pytest.approx(10)  # measured, so it needs no warning
    assert result.interval(1e300)[1] == 10
    assert "drifts=True" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["drifts"] is True
    assert "widened for drift" in cli.run("score", path, "--saturation").stdout
    advice = cli.json("report", path, "-o", tmp_path / "page.html")["actions"][-1]
    assert advice["title"].endswith("the samples drift")
    ax = dv.plot.saturation(result, ax=Figure().subplots())
    assert "drift" in ax.get_legend().get_texts()[1].get_text()


def test_a_flat_score_is_no_reason_to_stop_while_samples_are_new(digits):
    fresh, repeated = dv.saturation(digits[:100]), dv.saturation(["cat", "dog"] * 20)
    assert "no reason to stop" in fresh._repr_html_()
    assert "no reason to stop" not in repeated._repr_html_()
    assert "100%" in dv.plot.saturation(fresh, ax=Figure().subplots()).get_title()
