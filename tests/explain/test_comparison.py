import json

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.kernels import RBF


def kinds(rng, p, n):
    return np.eye(len(p))[rng.choice(len(p), n, p=np.array(p) / sum(p))]


def test_the_verdict_is_about_the_first(rng):
    many, few = kinds(rng, [1] * 20, 300), kinds(rng, [1] * 10 + [0] * 10, 900)
    found = dv.compare({"many": many, "few": few})
    assert (found.verdict, found.sample_size) == ("more diverse", 300)
    assert found.scores["many"][1] == pytest.approx(dv.vendi(many))
    assert found.low["few"][1] < 9.85 < found.high["few"][1]  # 10 exp(-9 / 600), by Miller's bias
    assert str(found).startswith("many is more diverse than few: its score at q = 1 is 9")
    assert dv.compare({"few": few, "many": many}).verdict == "less diverse"


def test_crossing_profiles_depend_on_the_order(rng):
    long_tail, even = kinds(rng, [60] + [1] * 40, 1000), kinds(rng, [1] * 6 + [0] * 35, 1000)
    found = dv.compare({"a": long_tail, "b": even})
    assert found.verdict == "depends on the order"
    assert "more diverse than b at q = 0.5, 1, and less diverse at q = 2, inf" in str(found)


def test_a_larger_sample_of_one_source_is_not_more_diverse(rng):
    x = rng.normal(size=(2100, 200))
    assert dv.vendi(x[100:]) > 2 * dv.vendi(x[:100])
    found = dv.compare({"large": x[100:], "small": x[:100]})
    assert found.verdict == "not distinguishable"
    assert np.all(np.diff(found.curve["large"]) > 0)
    assert found.curve["large"] == pytest.approx(found.curve["small"], rel=0.01)


@pytest.mark.parametrize("size", [None, 20])
def test_halves_of_one_dataset_are_seldom_called_different(digits, rng, size):
    different = 0
    for seed in range(60):
        a, b = np.split(rng.permutation(digits)[:120, ::4] + 1, 2)
        found = dv.compare({"a": a, "b": b}, qs=(1, 2), sample_size=size, resamples=10, rng=seed)
        different += found.verdict != "not distinguishable"
    assert different <= 5


@pytest.mark.parametrize("sizes", [(20, 2000), (800, 8), (12, 120, 1200)])
def test_a_small_sample_without_rare_kinds_is_not_called_different(rng, sizes):
    large = [kinds(rng, [95] + [1] * 5, n) for n in sorted(sizes)[1:]]
    datasets = [np.eye(6)[[0] * min(sizes)], *large]  # as a third or more of such samples are
    if sizes[0] > sizes[-1]:
        datasets.reverse()
    contrasts = dv.compare(dict(enumerate(datasets))).contrasts
    assert {pair.verdict for pair in contrasts} == {"not distinguishable"}


def test_a_small_sample_without_repeats_is_not_called_different(rng):
    datasets = {"small": np.eye(200)[:20], "large": kinds(rng, [1] * 200, 2000)}
    assert dv.compare(datasets).verdict == "not distinguishable"


def test_a_small_sample_of_a_narrow_source_is_still_found_out(rng):
    datasets = {"small": kinds(rng, [1] * 3 + [0] * 47, 20), "large": kinds(rng, [1] * 50, 2000)}
    assert dv.compare(datasets).verdict == "less diverse"


@pytest.mark.parametrize("q", [0, 0.5, 1, 2, "inf"])
@pytest.mark.parametrize(
    ("shares", "sample"), [([95] + [1] * 5, [0] * 20), ([1] * 200, list(range(20)))]
)
def test_a_sample_that_shows_no_spread_has_an_interval_for_its_source(rng, shares, sample, q):
    counts = rng.multinomial(20, np.divide(shares, sum(shares)), 300)
    expected = np.exp(np.mean([np.log(dv.hill(row, q=q)) for row in counts]))
    groups = dv.by_group(np.eye(len(shares))[sample], [0] * 20, q=q, sample_size=20)
    low, high = groups.intervals[0]
    assert low < expected < high < 6 * low


def test_one_bandwidth_serves_all(rng):
    x = rng.normal(size=(150, 3))
    found = dv.compare({"wide": 3 * x, "narrow": x}, kernel="rbf")
    assert found.verdict == "more diverse"
    assert found.scores["narrow"][1] == pytest.approx(dv.vendi(x, kernel=found.kernel))


def test_a_reference_shows_noise_for_what_it_is(digits, rng):
    real, good = np.split(rng.permutation(digits)[:600], 2)
    noise = rng.normal(size=good.shape)
    found = dv.compare({"noise": noise, "good": good}, reference=real)
    near = dv.metrics.prdc(real, good)
    expected = (dv.metrics.frechet_distance(real, good), near.precision, near.recall, 300)
    assert found.verdict == "more diverse"
    assert found.fidelity["good"] == pytest.approx(expected)
    assert found.fidelity["noise"].precision == 0


def test_texts_are_compared_with_a_reference_by_their_kernel(rng):
    def texts(words):
        return [" ".join(rng.choice(list(words), 6)) for _ in range(60)]

    found = dv.compare({"x": texts("stuvwxyz"), "a": texts("abcd")}, reference=texts("abcd"))
    assert found.fidelity["x"].precision == 0 < 0.8 < found.fidelity["a"].precision
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["kernel"] == "words"


def test_three_datasets_give_three_contrasts(matrix_of, rng):
    x = rng.normal(size=(60, 3))
    given = {scale: matrix_of(scale * x, RBF(1)) for scale in (0.1, 1, 10)}
    found = dv.compare(given, kernel="precomputed")
    assert [(c.first, c.second, c.verdict) for c in found.contrasts] == [
        (0.1, 1, "less diverse"),
        (0.1, 10, "less diverse"),
        (1, 10, "less diverse"),
    ]


def test_the_frame_has_a_row_per_dataset_and_order():
    frame = dv.compare({"a": list("xy") * 5, "b": list("xxxxy") * 2}, qs=(2, "inf")).to_frame()
    assert frame[["dataset", "q"]].values.tolist() == [[n, q] for n in "ab" for q in (2, np.inf)]
    assert frame.vendi.tolist() == pytest.approx([2, 2, 1 / 0.68, 1 / 0.8])
    assert ((frame.low <= frame.vendi) & (frame.vendi <= frame.high)).all()


def test_a_contrast_has_a_frame_of_its_ratios():
    (pair,) = dv.compare({"a": list("xy") * 5, "b": list("xxxxy") * 2}, qs=(2, "inf")).contrasts
    assert pair.to_frame().ratio.tolist() == pytest.approx([2 * 0.68, 2 * 0.8])


def test_data_without_variation_is_not_distinguishable():
    assert (
        dv.compare({"a": np.ones((20, 3)), "b": np.ones((9, 3))}).verdict == "not distinguishable"
    )


FRAME = pd.DataFrame(np.eye(10))


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (np.ones((10, 3)), {}, "a holds rows of 10 numbers, and b holds rows of 3"),
        (list("abcdefghij"), {}, "b holds text"),
        (np.eye(10)[:3], {}, "b has 3 samples, too few"),
        (np.eye(10)[:9], {"sample_size": 10}, "b has only 9"),
        (np.diag([1] * 9 + [0]), {}, "b: row 9 .* is all zeros"),
    ],
)
def test_bad_input_names_the_dataset(second, options, message):
    with pytest.raises(dv.InputError, match=message):
        dv.compare({"a": FRAME, "b": second}, **options)


def test_groups_of_one_source_score_alike_at_a_common_size(rng):
    x, labels = rng.normal(size=(545, 100)), np.repeat(["large", "small", "tiny"], [500, 40, 5])
    found = dv.by_group(x, labels, sample_size=40)
    assert found.groups["small"] == pytest.approx(dv.vendi(x[500:540]))
    assert found.intervals["small"][0] < found.groups["large"] < found.intervals["small"][1]
    assert (found.within, found.between, "tiny" in found.groups) == (None, None, False)
    assert dv.by_group(x, labels, sample_size="smallest").sample_size == 5
    with pytest.raises(dv.InputError, match="does not go with weights"):
        dv.by_group(x, labels, sample_size=5, weights=np.ones(545))
