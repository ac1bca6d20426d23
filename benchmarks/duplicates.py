"""The search for near-duplicates: approximately, at scale, and in one huge cluster."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.preprocessing import normalize

import diversa as dv
from benchmarks.measure import banking_texts, median_times, peak_megabytes, show, timed
from benchmarks.selection import clustered

COLUMNS, THRESHOLD = 384, 0.9
search = partial(dv.duplicates, threshold=THRESHOLD)


def _with_near_copies(x: np.ndarray) -> np.ndarray:
    """Shuffled unit rows. A tenth repeat another, at cosines from 0.995 down to about 0.9."""
    rng, count = np.random.default_rng(1), len(x) // 10
    x = normalize(x, copy=False)
    noise = rng.standard_normal((count, COLUMNS), "float32") / COLUMNS**0.5
    x[-count:] = normalize(x[:count] + noise * rng.uniform(0.1, 0.48, (count, 1)))
    return x[rng.permutation(len(x))]


def datasets(n: int) -> Iterator[tuple[str, np.ndarray]]:
    """Clusters with a falling spectrum, as embeddings have, and rows with no structure to use."""
    yield "clustered", _with_near_copies(clustered(n))
    rng = np.random.default_rng(0)
    yield "isotropic", _with_near_copies(rng.standard_normal((n, COLUMNS), "float32"))


def _have_a_duplicate(x: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of these rows of x, by brute force. ``others`` may be x itself."""
    counts = sum(
        np.count_nonzero(x[rows] @ part.T >= THRESHOLD, axis=1)
        for part in np.array_split(others, 100)
    )
    return rows[counts > (others is x)]


def approximate() -> None:
    """100,000 x 384 at 0.9, beside semhash on given embeddings where it is installed"""
    for name, x in datasets(100_000):
        result, redundant = search(x, method="approximate"), search(x).match >= 0
        (seconds,) = median_times(partial(search, x, method="approximate"), rounds=3)
        show(name, seconds, "s")
        recall = 100 * np.mean(result.match[redundant] >= 0)
        show(f"  recall, estimated as {result.recall:.2%}", recall, "%", at_least=99)
        if name == "clustered" and importlib.util.find_spec("semhash"):
            theirs, dropped = timed(partial(_semhash, x))
            what = f"  speed over semhash, which drops {dropped:,} of {redundant.sum():,}"
            show(what, theirs / seconds, "x", at_least=25)


def _semhash(x: np.ndarray) -> int:
    from semhash import SemHash

    index = SemHash.from_embeddings(x, [str(row) for row in range(len(x))], model=None)
    return len(index.self_deduplicate(threshold=THRESHOLD).filtered)


def at_scale() -> None:
    """approximately, 1,000,000 x 384 within itself, and 100,000 more rows against it"""
    for name, rows in datasets(1_100_000):
        x, new = rows[:1_000_000], rows[1_000_000:]
        for job, samples, against in ((name, x, None), (f"{name}, against", new, x)):
            runs = []
            call = partial(search, samples, against=against, method="approximate")
            peak = peak_megabytes(lambda call=call, runs=runs: runs.append(timed(call)))
            seconds, result = runs[0]
            is_found = result.match >= 0
            is_found[np.concatenate([np.empty(0, int), *result.clusters])] = True
            checked = _have_a_duplicate(samples, np.arange(3000), x)
            size = (x if against is None else rows).nbytes / 1e6
            show(job, seconds, "s", at_most=60)
            what = f"  recall on {len(checked)} rows, estimated as {result.recall:.1%}"
            show(what, 100 * is_found[checked].mean(), "%", at_least=97)
            show("  memory with the data, over the data's", 1 + peak / size, "x", at_most=2)


def crowds() -> None:
    """one huge cluster or one template, at a size and at four times that size"""
    rng, instruction = np.random.default_rng(0), " ".join(banking_texts()[:12])
    row = rng.standard_normal(COLUMNS)
    jobs = {
        "near-copies of one embedding": lambda n: (
            row + 0.01 * rng.standard_normal((n, COLUMNS)),
            None,
        ),
        "identical rows under two labels": lambda n: (
            np.tile(row[:32], (n, 1)),
            rng.integers(2, size=n),
        ),
        "texts of one template": lambda n: ([f"{instruction} Item {i}" for i in range(n)], None),
    }
    for (name, make), n in zip(jobs.items(), (15_000, 200_000, 10_000), strict=True):
        calls = [partial(dv.duplicates, x, labels=labels) for x, labels in map(make, (n, 4 * n))]
        small, large = median_times(*calls, rounds=3)
        show(f"{n:,} {name}", small, "s")
        show("  four times as many take", large / small, "x", at_most=5)
