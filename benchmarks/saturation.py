"""How well `saturation` predicts the score of ten times as many samples, and notices a drift.

The constants of its interval were set on other sources than these, which `CALIBRATION` lists.
"""

import csv
import functools
import gzip
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import diversa as dv
from benchmarks.measure import banking_texts, data_file, fashion_images, show
from diversa.kernels import RBF, Laplacian

GROWTH = 10
#: The trials at each sample size.
TRIALS = {100: 20, 400: 10, 1000: 4}
# The larger samples that the trials of one size take turns to be judged by. Kinds get one a trial.
LARGER_SAMPLES = 2


class Source(NamedTuple):
    draw: Callable[[np.random.Generator, int], Any]
    kernel: Any = None
    most: float = np.inf
    #: Whether the rows are of wholly unlike kinds, so that their score is a Hill number.
    has_kinds: bool = False


def _pool(rows: Any, kernel: Any = None) -> Source:
    rows = np.asarray(rows)
    return Source(lambda rng, n: rows[rng.choice(len(rows), n, replace=False)], kernel, len(rows))


def _kinds(draw: Callable[[np.random.Generator, int], Any], most: float = np.inf) -> Source:
    def one_hot(rng: np.random.Generator, n: int) -> Any:
        columns = np.unique(draw(rng, n), return_inverse=True)[1]
        return sparse.csr_array((np.ones(n), (np.arange(n), columns)))

    return Source(one_hot, most=most, has_kinds=True)


def _zipf(exponent: float, kinds: int) -> Source:
    shares = np.arange(1, kinds + 1) ** -float(exponent)
    return _kinds(lambda rng, n: rng.choice(kinds, n, p=shares / shares.sum()))


def _images(name: str) -> np.ndarray:
    return dv.read(data_file(f"{name}/test-00000-of-00001.parquet")).samples.astype("float32")


def _trees() -> Source:
    with data_file("bci.csv").open() as file:
        counts = np.array([row[1:] for row in csv.reader(file)][1:], int).sum(axis=0)
    trees = np.repeat(range(len(counts)), counts)
    return _kinds(lambda rng, n: rng.choice(trees, n, replace=False), len(trees))


def _wines() -> np.ndarray:
    x = dv.read(data_file("winequality-white.csv"), exclude="quality").samples
    return (x - x.mean(axis=0)) / x.std(axis=0)


@functools.cache
def _digits() -> np.ndarray:
    raw = gzip.decompress(data_file("mnist/train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)


@functools.cache
def _fashion() -> np.ndarray:
    return fashion_images() / np.float32(255)


@functools.cache
def _questions() -> np.ndarray:
    return dv.read(data_file("banking77/train.csv"), column="text").embed().samples


def _molecules() -> np.ndarray:
    return dv.read(data_file("nci-5k.smi"), skip_bad=True).samples


CALIBRATION: dict[str, Callable[[], Source]] = {
    "MNIST, cosine": lambda: _pool(_digits()),
    "MNIST, RBF 10": lambda: _pool(_digits(), RBF(10)),
    "MNIST, RBF 5": lambda: _pool(_digits(), RBF(5)),
    "CIFAR-100, cosine": lambda: _pool(_images("cifar100")),
    "wines, cosine": lambda: _pool(_wines()),
    "wines, RBF 2": lambda: _pool(_wines(), RBF(2)),
    "Student rows, RBF 2": lambda: Source(lambda rng, n: rng.standard_t(1.5, (n, 4)), RBF(2)),
    "Zipf 0.8 of 10,000": lambda: _zipf(0.8, 10**4),
    "Zipf 1.1 of 100,000": lambda: _zipf(1.1, 10**5),
    "Zipf 1.7 of 100,000": lambda: _zipf(1.7, 10**5),
    "500 equal kinds": lambda: _zipf(0, 500),
}
REAL: dict[str, Callable[[], Source]] = {
    "Fashion-MNIST, cosine": lambda: _pool(_fashion()),
    "Fashion-MNIST, RBF 6": lambda: _pool(_fashion(), RBF(6)),
    "Fashion-MNIST, RBF 3": lambda: _pool(_fashion(), RBF(3)),
    "Fashion-MNIST, Laplacian 200": lambda: _pool(_fashion()[:4000], Laplacian(200)),
    "CIFAR-10, cosine": lambda: _pool(_images("cifar10")),
    "banking77, n-grams": lambda: _pool(banking_texts(), "ngram"),
    "banking77, MiniLM, cosine": lambda: _pool(_questions()),
    "banking77, MiniLM, RBF 0.7": lambda: _pool(_questions(), RBF(0.7)),
    "NCI molecules, Tanimoto": lambda: _pool(_molecules(), "tanimoto"),
    "Barro Colorado's trees": _trees,
}
HEAVY_TAILS: dict[str, Callable[[], Source]] = {
    "Zipf 1 of 1,000,000": lambda: _zipf(1, 10**6),
    "Zipf 1 of 1,000": lambda: _zipf(1, 1000),
    "Zipf 1.3, endless": lambda: _kinds(lambda rng, n: rng.zipf(1.3, n)),
    "Zipf 2, endless": lambda: _kinds(lambda rng, n: rng.zipf(2, n)),
    "half one kind, half new": lambda: _kinds(lambda rng, n: rng.random(n).clip(0.5)),
}


def trials(source: Source, seed: int = 0) -> Iterator[tuple[Any, float]]:
    """A sample, and the score of another that is ten times as large."""
    rng = np.random.default_rng(seed)
    for size, count in TRIALS.items():
        if GROWTH * size > source.most:
            continue
        draws = count if source.has_kinds else LARGER_SAMPLES
        scores = [_score(source, source.draw(rng, GROWTH * size)) for _ in range(draws)]
        for trial in range(count):
            yield source.draw(rng, size), scores[trial % draws]


def _score(source: Source, samples: Any) -> float:
    if source.has_kinds:
        return float(dv.hill(samples.sum(axis=0)))
    method = "auto" if source.kernel is None or samples.shape[0] <= 1000 else "lanczos"
    return float(dv.spectrum(samples, kernel=source.kernel, method=method, rtol=0.005).vendi())


def _outcomes(name: str, source: Source) -> np.ndarray:
    """A row per trial: its error, that of the sample's own score, coverage, reach and size."""
    rows = []
    for samples, truth in trials(source):
        result, size = dv.saturation(samples, kernel=source.kernel), GROWTH * samples.shape[0]
        low, high = result.interval(size)
        errors = abs(np.array([result.predict(size), result.scores[-1]]) / truth - 1)
        rows.append([*errors, low <= truth <= high, np.sqrt(high / low) - 1, samples.shape[0]])
    _summarize(name, np.array(rows))
    return np.array(rows)


def _summarize(name: str, rows: np.ndarray) -> None:
    error, own, _, reach, _ = np.median(rows, axis=0)
    print(
        f"  {name:<32}error {error:5.1%}, own score {own:5.1%}, reach {reach:5.1%}, "
        f"covered {rows[:, 2].sum():.0f} of {len(rows)}",
        flush=True,
    )


def predictions() -> None:
    """at ten times 100, 400 and 1,000 samples; errors and reaches are medians"""
    for group, sources in (("real data", REAL), ("heavy tails", HEAVY_TAILS)):
        rows = np.concatenate([_outcomes(name, make()) for name, make in sources.items()])
        for size in TRIALS:
            _summarize(f"{group}, from {size:,}", rows[rows[:, 4] == size])
        error, own = 100 * np.median(rows[:, :2], axis=0)
        target = 6 if sources is REAL else 0
        show(f"{group}: error, against {own:.1f}% for the own score", error, "%", at_most=target)
        show(f"{group}: covered, of {len(rows)}", 100 * rows[:, 2].mean(), "%", at_least=90)


#: Samples in their own order: how many are given, and how many are predicted.
PREFIXES = ((60, 600), (100, 1000), (200, 400), (500, 1000))
STARTS, SHUFFLES = 5, 100


class Ordered(NamedTuple):
    rows: Any
    kernel: Any = None


def _texts(name: str, column: str) -> Ordered:
    return Ordered(dv.read(data_file(name), column=column).samples)


def _generator(*, speed: float = 0, narrowing: float = 0, run: int = 1) -> Ordered:
    """Points whose mean moves, or whose spread shrinks, by so much in 1,000 rows."""
    rng, time = np.random.default_rng(1), np.arange(3000)[:, None] / 1000
    points = np.repeat(rng.normal(size=(len(time) // run, 10)), run, axis=0)
    points += 0.3 * rng.normal(size=points.shape)
    return Ordered(points * np.exp(-narrowing * time) + speed * time * np.eye(10)[0], RBF(2.5))


IN_FILE_ORDER: dict[str, Callable[[], Ordered]] = {
    "generations, by prompt": lambda: _texts("generations.jsonl", "text"),
    "instructions, by passage": lambda: _texts("instructions.jsonl", "prompt"),
    "banking77, by class": lambda: Ordered(banking_texts()),
    "NCI molecules": lambda: Ordered(_molecules(), "tanimoto"),
    "wines, RBF 2": lambda: Ordered(_wines(), RBF(2)),
}
CHANGING: dict[str, Callable[[], Ordered]] = {
    "runs of three": lambda: _generator(run=3),
    "a mean that moves by 3": lambda: _generator(speed=3),
    "a mean that moves by 10": lambda: _generator(speed=10),
    "a spread that narrows": lambda: _generator(narrowing=0.7),
}


def _prefix_outcomes(name: str, source: Ordered) -> np.ndarray:
    """A row per trial: drift found, covered, covered if shuffled, the width and the multiple."""
    rows, rng, outcomes = np.asarray(source.rows), np.random.default_rng(0), []
    for given, size in PREFIXES:
        if size > len(rows):
            continue
        for start in np.unique(np.linspace(0, len(rows) - size, STARTS).astype(int)):
            truth = dv.vendi(rows[start : start + size], kernel=source.kernel)
            prefix = rows[start : start + given]
            result = dv.saturation(prefix, kernel=source.kernel)
            low, high = result.interval(size)
            plain = dv.saturation(rng.permutation(prefix), kernel=source.kernel).interval(size)
            covered = low <= truth <= high, plain[0] <= truth <= plain[1]
            outcomes.append([result.drifts, *covered, high / low, size / given])
    _summarize_prefixes(name, np.array(outcomes))
    return np.array(outcomes)


def _summarize_prefixes(name: str, rows: np.ndarray) -> None:
    found, covered, plain = rows[:, :3].sum(axis=0)
    widened = rows[rows[:, 0] == 1]
    width = np.median(widened[:, 3]) if found else np.nan
    print(
        f"  {name:<28}of {len(rows)}: {covered:.0f} covered ({plain:.0f} unwidened); {found:.0f} "
        f"drift, of which {widened[:, 1].sum():.0f} covered, high / low {width:.1f}",
        flush=True,
    )


def _false_alarms(source: Ordered) -> int:
    rows, rng = np.asarray(source.rows), np.random.default_rng(0)
    sizes = np.geomspace(32, 600, SHUFFLES).astype(int)
    draws = (rows[rng.choice(len(rows), size, replace=False)] for size in sizes)
    return sum(
        dv.saturation(draw, kernel=source.kernel, rng=seed).drifts
        for seed, draw in enumerate(draws)
    )


def drift() -> None:
    """60 to 500 consecutive rows predict the 2 or 10 times as many that they begin"""
    real = {name: make() for name, make in IN_FILE_ORDER.items()}
    changing = {name: make() for name, make in CHANGING.items()}
    for group, sources in (("real files", real), ("generators", changing)):
        rows = np.concatenate([_prefix_outcomes(*named) for named in sources.items()])
        for multiple in (2, 10):
            _summarize_prefixes(f"{group}, {multiple} times", rows[rows[:, 4] == multiple])
        covered = 100 * rows[rows[:, 0] == 1, 1].mean()
        show(f"{group}: covered where a drift is found", covered, "%", at_least=90)
    count = SHUFFLES * len(real)
    alarms = sum(map(_false_alarms, real.values()))
    show(f"false alarms in {count} shuffled samples", 100 * alarms / count, "%", at_most=1)
