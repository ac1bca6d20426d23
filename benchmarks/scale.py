"""Past memory, and past one machine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import diversa as dv
from benchmarks.measure import (
    command,
    data_file,
    fashion_images,
    median_times,
    show,
    timed,
)

SHARD_ROWS, COLUMNS = 250_000, 384


def budget() -> None:
    """the whole command: RBF of bandwidth 6 on 60,000 Fashion-MNIST images, with --memory 4G"""
    images = data_file("fashion-mnist/train-images-idx3-ubyte.gz")
    options = ("--kernel", "rbf", "--bandwidth", 6 * 255, "--memory", "4G")
    seconds, peak, result = command("score", images, *options)
    (score,) = result["scores"]
    margin = max(score["high"] / score["vendi"] - 1, 1 - score["low"] / score["vendi"])
    show(f"a score of {score['vendi']:.1f}", seconds, "s", at_most=480)
    show("peak resident memory", peak, "MB", at_most=4000)
    show("the interval's reach", 100 * margin, "%", at_most=1)


def nystrom() -> None:
    """RBF truncated at 1,000, on 1,000,000 x 64 and on 10,000 Fashion-MNIST images"""
    x = np.random.default_rng(0).standard_normal((1_000_000, 64), "float32")
    score = partial(dv.spectrum, truncate=1000, method="nystrom")
    quarter, whole = (timed(partial(score, x[:n], kernel="rbf"))[0] for n in (250_000, len(x)))
    show("1,000,000 rows", whole, "s", at_most=120)
    show("time over that for a quarter of them", whole / quarter, "x", at_most=4.4)
    fourier = dv.kernels.RandomFourier(11, 2048)
    show(
        "the same rows by 2,048 Fourier features",
        timed(lambda: dv.vendi(x, kernel=fourier))[0],
        "s",
    )
    images, kernel = fashion_images()[:10_000] / 255, dv.kernels.RBF(6)
    exact = dv.vendi(images, kernel=kernel, truncate=1000, method="dense")
    errors = [abs(score(images, kernel=kernel, rng=seed).vendi() / exact - 1) for seed in range(5)]
    show(
        f"Fashion-MNIST: largest error in 5 seeds, from {exact:.2f}",
        100 * max(errors),
        "%",
        at_most=3,
    )


@contextmanager
def _shards(count: int) -> Iterator[list[Path]]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i:02}.npy") for i in range(count)]
        x = rng.standard_normal((SHARD_ROWS, COLUMNS), "float32")
        for path in paths:
            np.save(path, x * rng.uniform(0.1, 1, COLUMNS).astype("float32"))
        getattr(os, "sync", int)()  # or writing them to disk would take a core while we measure
        yield paths


def shards() -> None:
    """the whole command: cosine on 10,000,000 x 384 float32, in 40 files of 15 GB together"""
    buffer = np.empty(2**24, np.uint8)
    with _shards(40) as paths:

        def read() -> None:
            for path in paths:
                with path.open("rb", buffering=0) as file:
                    while file.readinto(buffer):
                        pass

        x, peaks = np.load(paths[0]), []
        reading, product, ours = median_times(
            read,
            lambda: [x.T @ x for _ in paths],
            lambda: peaks.append(command("score", *paths)[1]),
            rounds=3,
        )
    show(
        f"reading takes {reading:.1f} s, the bare products {product:.1f} s, and diversa", ours, "s"
    )
    show("time over the larger of the two", ours / max(reading, product), "x", at_most=1.5)
    show("peak resident memory", max(peaks), "MB", at_most=1000)


def cluster() -> None:
    """16 shards of 250,000 x 384, on one and on two single-threaded Dask workers"""
    from distributed import Client, LocalCluster

    import diversa.dask

    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    times, scores, tiny = {1: [], 2: []}, [], [np.ones((1, COLUMNS), "float32")] * 400
    with _shards(4) as files:
        paths = files * 4  # few enough to stay in the page cache, so that no run waits for the disk
        # One cluster at a time, since an idle one takes a share of two cores.
        for workers in (1, 2) * 5:
            with LocalCluster(n_workers=workers, **options) as own, Client(own) as client:
                score = partial(diversa.dask.vendi, client=client)
                score(paths[:4])  # the workers import diversa
                seconds, found = timed(partial(score, paths))
                times[workers].append(seconds)
                scores.append(found)
                overhead = timed(partial(score, tiny))[0] / len(tiny)
    slow, fast, gap = np.median(times[1]), np.median(times[2]), np.ptp(scores)
    print(
        "  seconds by workers:", {count: np.round(own, 1).tolist() for count, own in times.items()}
    )
    show("one worker, per shard of 250,000 rows", slow / len(paths), "s")
    show(f"speed of two over one; their scores are {gap:.0e} apart", slow / fast, "x", at_least=1.7)
    show("scheduling, sending and merging, per shard", 1000 * overhead, "ms")
