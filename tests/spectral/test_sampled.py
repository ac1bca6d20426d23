"""The sampled solver, at its least effort. benchmarks/sampled.py measures the usual one."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import diversa as dv
from diversa.kernels import RBF, Pairwise
from diversa.spectral.sampled import _solver
from diversa.spectral.sampled._design import Design, Effort

QUICK = {"method": "sampled", "rtol": 0.2}
ORDERS = (0.5, 1, 1.5, 2, 5, np.inf)
ROWS = np.arange(6000)


def hill(p, q):
    p = p[p > 1e-14] / p.sum()
    if q in (1, np.inf):
        return np.exp(-p @ np.log(p)) if q == 1 else 1 / p.max()
    return np.sum(p**q) ** (1 / (1 - q))


def eigenvalues(matrix, weights=None):
    roots = np.sqrt(np.ones(len(matrix)) if weights is None else weights)
    return np.linalg.eigvalsh(roots[:, None] * matrix * roots) / (roots @ roots)


def check(found, p, q, error):
    low, high = found.interval(q)
    assert low <= hill(p, q) * (1 + 1e-9)
    assert hill(p, q) <= high * (1 + 1e-9)
    assert found.to_dict(q)["scores"][0]["vendi"] == pytest.approx(hill(p, q), rel=error)


def test_every_order_is_estimated_with_weights(digits):
    weights = np.arange(len(digits)) % 5
    p = eigenvalues(np.exp(-cdist(digits, digits, "sqeuclidean") / 1800), weights)
    found = dv.spectrum(digits, kernel=RBF(30), weights=weights, qs=ORDERS, **QUICK)
    assert (found.method, found.exact, found.n_samples) == ("sampled", False, 1797)
    for q in ORDERS:
        check(found, p, q, 0.05 if q < 1.5 else 0.01)
    assert found.eigenvalues[:3] == pytest.approx(p[::-1][:3], rel=0.01)


def test_a_score_far_above_the_landmarks_is_found(rng):
    """The matrix of all pairs of two sets is the Kronecker product of theirs."""
    a, b = rng.normal(size=(2, 150, 4))
    x = np.hstack([np.repeat(a, 150, axis=0), np.tile(b, (150, 1))]).astype("float32")
    p = np.outer(*(eigenvalues(np.exp(-cdist(y, y, "sqeuclidean") / 2)) for y in (a, b))).ravel()
    assert hill(p, 1) > 2 * Effort.of(len(x), 1 / 16).landmarks
    check(dv.spectrum(x, kernel=RBF(1), **QUICK), p, 1, 0.06)


@pytest.mark.parametrize(
    ("kinds", "weights"),
    [
        pytest.param(ROWS, None, id="all unlike"),
        pytest.param(0 * ROWS, None, id="all alike"),
        pytest.param(ROWS // 2, None, id="pairs"),
        pytest.param(ROWS // 40, None, id="more copies than neighbours"),
        pytest.param(ROWS * (ROWS < 10), None, id="rows too rare to be probed"),
        pytest.param(ROWS, 0.99**ROWS, id="vanishing weights"),
        pytest.param(ROWS, 1 + 1e5 * (ROWS == 7), id="one heavy row"),
    ],
)
def test_repeats_and_near_copies_count_as_one(kinds, weights, rng):
    x = 10 * kinds + 1e-3 * rng.normal(size=len(kinds))
    found = dv.spectrum(x, kernel=RBF(1), weights=weights, **QUICK)
    check(found, np.bincount(kinds, weights), 1, 0.03)


@pytest.mark.parametrize("name", ["cosine", "laplacian", "tanimoto", "precomputed", "own", "words"])
def test_every_kernel_is_taken(name, digits):
    x, kernel = digits[:700], name
    if name == "words":
        x = [" ".join(map(str, np.flatnonzero(row > 8))) for row in x]
    if name == "precomputed":
        x = np.exp(-cdist(x, x) / 40)
    if name == "own":
        kernel = Pairwise(lambda a, b: np.exp(-cdist(a, b) / 40))
    check(
        dv.spectrum(x, kernel=kernel, **QUICK), dv.spectrum(x, kernel=kernel).eigenvalues, 1, 0.04
    )


def test_a_conditional_score_is_sampled_too(digits):
    x, labels = digits[:700], [str(i % 3) for i in range(700)]
    exact = dv.conditional_vendi(x, labels, kernel="rbf")
    found = dv.conditional_vendi(x, labels, kernel="rbf", method="sampled", rtol=0.6)
    assert found != exact
    assert found == pytest.approx(exact, rel=0.05)


def test_a_row_stays_as_often_as_its_weight_says():
    weights = np.append(np.full(3, 0.1), np.linspace(0, 1.4 / 2000, 2000))
    effort, rng = Effort.of(2002, 1)._replace(landmarks=100), np.random.default_rng(0)
    designs = [Design.drawn(weights, effort, rng) for _ in range(300)]
    shares = np.bincount(np.concatenate([d.landmarks for d in designs]), minlength=2003) / 300
    assert list(shares[:4]) == [1, 1, 1, 0]
    assert shares[3:].reshape(4, -1).sum(axis=1) == pytest.approx(
        97 * np.array([1, 3, 5, 7]) / 16, rel=0.06
    )


def test_a_smaller_tolerance_buys_more_and_one_out_of_reach_is_said(digits, monkeypatch):
    efforts, findings = [], _solver._findings
    monkeypatch.setattr(_solver, "_MOST_EFFORT", 1 / 4)
    monkeypatch.setattr(_solver, "_USUAL_MARGIN", 1e-9)
    monkeypatch.setattr(
        _solver, "_findings", lambda *given: efforts.append(given[1]) or findings(*given)
    )
    with pytest.warns(dv.EstimateWarning, match=r"good to \d.\d% at best, and rtol asks for 0.1%"):
        dv.vendi(digits, kernel="rbf", method="sampled", rtol=1e-3)
    assert len(efforts) == 2
    assert all(less < more for less, more in zip(*efforts, strict=True))


def test_the_seed_decides_the_estimate(digits):
    first, again, other = (dv.vendi(digits[:600], rng=seed, **QUICK) for seed in (1, 1, 2))
    assert first == again != other


def test_too_few_rows_to_sample_from_are_scored_exactly(digits, oracle):
    weights = np.arange(len(digits)) < 300
    found = dv.spectrum(digits, weights=weights, method="sampled")
    assert (found.exact, found.vendi()) == (True, pytest.approx(oracle(digits[:300])))


def test_auto_samples_past_lanczos_and_says_so(digits, monkeypatch):
    monkeypatch.setattr("diversa.spectral._choice.EXACT_SIDE", 100)
    monkeypatch.setattr("diversa.spectral._choice.LANCZOS_SIDE", 599)
    with pytest.warns(dv.EstimateWarning, match='is an estimate.* method="sampled" to accept'):
        found = dv.vendi(digits[:600], kernel="rbf", rtol=0.2)
    assert found == dv.vendi(digits[:600], kernel="rbf", **QUICK)


def test_files_are_sampled_without_being_held_together(digits, tmp_path, monkeypatch):
    monkeypatch.setattr("diversa.measures._vendi.LANCZOS_SIDE", 1000)
    monkeypatch.setattr("diversa.measures._parts.EXACT_SIDE", 1000)
    monkeypatch.setattr("diversa.data.dataset._samples.Numbers.hold", None)
    parts = np.array_split(digits.copy(), 3)
    for i, part in enumerate(parts):
        np.save(tmp_path / f"{i}.npy", part)
    found = dv.spectrum(dv.read(tmp_path / "*"), kernel="rbf", rtol=0.2, memory="500M")
    expected = dv.spectrum(digits, kernel="rbf", **QUICK)
    assert (found.method, found.kernel) == ("sampled", expected.kernel)
    assert found.vendi() == pytest.approx(expected.vendi(), rel=1e-3)
    np.save(tmp_path / "all.npy", digits)
    assert dv.spectrum(dv.read(tmp_path / "all.npy"), kernel="rbf", rtol=0.2).method == "sampled"
    (tmp_path / "all.npy").unlink()
    parts[2][7, 0] = np.inf
    np.save(tmp_path / "2.npy", parts[2])
    with pytest.raises(dv.InputError, match=r"2.npy: row 7 \(counting from 0\) holds NaN"):
        dv.spectrum(dv.read(tmp_path / "*"), kernel="rbf", rtol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q": 0.3}, "q=0.3 cannot be sampled"),
        ({"truncate": 10}, "needs the top eigenvalues exactly"),
        ({"kernel": "fourier"}, "an approximation already"),
    ],
)
def test_what_cannot_be_sampled_is_refused(digits, options, message):
    with pytest.raises(dv.InputError, match=message):
        dv.vendi(digits, **QUICK, **options)


def test_a_matrix_with_negative_eigenvalues_is_refused(rng):
    matrix = 1.0 * (cdist(x := rng.normal(size=(600, 2)), x) < 1)
    with pytest.raises(dv.InputError, match="not positive semidefinite"):
        dv.vendi(matrix, kernel="precomputed", **QUICK)


@pytest.mark.parametrize(("value", "problem"), [(0, "is all zeros"), (np.nan, "holds NaN")])
def test_a_bad_row_is_named_by_its_own_place(digits, value, problem):
    x = digits.copy()
    x[1500] = value
    with pytest.raises(dv.InputError, match=f"row 1500 .* {problem}"):
        dv.vendi(x, **QUICK)


def test_files_of_nearly_one_row_get_the_bandwidth_of_an_array(tmp_path):
    x = np.ones((20_000, 2))
    x[[7, 9000], 0] = 3, 4
    np.save(tmp_path / "x.npy", x)
    assert dv.spectrum(dv.read(tmp_path / "x.npy"), kernel="rbf", **QUICK).kernel == RBF(2)


def test_a_file_too_small_to_sample_is_still_mapped_and_not_copied(digits, tmp_path, monkeypatch):
    monkeypatch.setattr("diversa.data._reading.CHUNK_BYTES", 2**12)
    np.save(tmp_path / "x.npy", digits[:100])
    data = dv.read(tmp_path / "x.npy")
    dv.spectrum(data, kernel="rbf")
    assert not data.samples.flags.writeable
