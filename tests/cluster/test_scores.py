import json
import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import WorkerPlugin

import diversa as dv
import diversa.dask
from diversa.kernels import RandomFourier


@pytest.fixture
def shards(tmp_path, digits):
    paths = [tmp_path / f"part-{i:02}.npy" for i in range(20)]
    for path, part in zip(paths, np.array_split(digits.astype("float32"), 20), strict=True):
        np.save(path, part)
    return paths


def test_an_array_scores_as_on_one_machine(client, digits, oracle):
    weights = np.arange(len(digits)) % 3
    array = da.from_array(digits.reshape(-1, 8, 8), chunks=(100, 4, 8))
    found = diversa.dask.spectrum(array, weights=weights, client=client)
    assert (found.n_samples, found.exact) == (1797, True)
    assert found.vendi() == pytest.approx(oracle(digits, weights=weights), rel=1e-9)


def test_a_dataframe_with_empty_partitions_does_too(client, digits, oracle):
    frame = pd.DataFrame(digits).rename(columns=str).assign(count=np.arange(1797) % 5)
    spread = dd.from_pandas(frame, npartitions=9)
    found = diversa.dask.vendi(
        spread.map_partitions(lambda part: part[part.index >= 500]), weights="count", client=client
    )
    assert found == pytest.approx(oracle(digits[500:], weights=frame["count"][500:]), rel=1e-9)


def test_shards_give_every_order_and_fourier_features(client, shards, digits, oracle):
    assert diversa.dask.vendi(shards, client=client) == pytest.approx(oracle(digits), rel=1e-6)
    assert diversa.dask.vendi(shards[0].parent / "*.npy", q=0, client=client) == pytest.approx(61)
    kernel = RandomFourier(30, 128)
    found = diversa.dask.vendi(np.array_split(digits, 3), kernel=kernel, client=client)
    assert found == pytest.approx(dv.vendi(digits, kernel=kernel), rel=1e-9)


def test_workers_score_on_their_own_devices(shards, digits, oracle):
    pytest.importorskip("torch")
    for data in (dv.read(shards), da.from_array(digits, chunks=500)):
        assert diversa.dask.vendi(data, device="cpu:0") == pytest.approx(oracle(digits), rel=1e-6)
        with pytest.raises(dv.InputError, match="'cuda:99' is not available"):
            diversa.dask.vendi(data, device="cuda:99")


def test_the_command_matches_columns_by_name(client, cli, tmp_path, digits, oracle):
    frame = pd.DataFrame(digits + 0.5).rename(columns="pixel_{}".format)
    frame[:0].to_parquet(tmp_path / "a.parquet")
    frame[:900].to_parquet(tmp_path / "b.parquet")
    frame[900:][frame.columns[::-1]].to_csv(tmp_path / "c.csv", index=False)
    found = cli.score(tmp_path / "*", "--scheduler", client.scheduler.address)
    assert found == (1797, pytest.approx(oracle(digits + 0.5), rel=1e-9))


def test_a_bad_shard_is_named(client, cli, shards):
    np.save(shards[13], np.array([[1.0] * 64, [np.nan] * 64]))
    error = cli.error("score", *shards, "--scheduler", client.scheduler.address)
    assert "part-13.npy: row 1 (counting from 0) holds NaN" in error
    np.save(shards[13], np.ones((2, 3)))
    with pytest.raises(dv.InputError, match="part-13.npy: its rows have 3 numbers"):
        diversa.dask.vendi(shards, client=client)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([np.eye(2), np.eye(3)], {}, "shard 1 has 3 columns, but shard 0 has 2"),
        (da.from_array(np.diag([1, 1, 1, 0]), 2), {}, "block 1: row 1 .* is all zeros"),
        (da.eye(4), {"kernel": "fourier"}, "cannot stream"),
        (da.eye(4), {"kernel": "precomputed"}, "needs all the rows at once"),
        (da.eye(4), {"kernel": "rbf", "method": "lanczos"}, "needs all the rows on one machine"),
        (da.eye(4), {"kernel": "rbf", "weights": [1, 2]}, "one weight per row"),
        ([np.eye(2), np.eye(3)], {"kernel": "rbf"}, "shard 1 has 3 columns, but shard 0 has 2"),
        ([np.eye(2), np.eye(2) * np.nan], {"kernel": "rbf"}, "shard 1: row 0 .* holds NaN"),
        (da.eye(4), {"weights": [1, 2]}, "one weight per row"),
        ([pd.DataFrame(np.eye(2)), pd.DataFrame(np.eye(2))[[1, 0]]], {}, "in another order"),
        ([[1, 2], [3, 4]], {}, "arrays or paths"),
        ([[1, 2], [3, 4]], {"kernel": "rbf"}, "arrays or paths"),
        (
            [pd.DataFrame(np.eye(2)), pd.DataFrame(np.eye(2))[[1, 0]]],
            {"kernel": "rbf"},
            "in another order",
        ),
        ([pd.DataFrame({"a": ["one two"], "b": ["three four"]})], {}, "Here that is columns="),
        ([], {}, "a list of shards"),
    ],
)
def test_bad_input_is_named_without_a_cluster_too(data, options, message):
    with pytest.raises(dv.InputError, match=message):
        diversa.dask.vendi(data, **options)


def test_only_sums_travel(client, rng):
    @dask.delayed
    def shard(seed):
        return np.random.default_rng(seed).normal(size=(50_000, 16))

    def received(dask_worker):
        return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)

    before = sum(client.run(received).values())
    array = da.concatenate([da.from_delayed(shard(i), (50_000, 16), float) for i in range(12)])
    assert diversa.dask.vendi(array, client=client) == pytest.approx(16, rel=1e-3)
    assert 0 < sum(client.run(received).values()) - before < 50_000 * 16 * 8 / 10


def test_a_worker_killed_mid_run_changes_nothing(client, cli, shards, digits, oracle, tmp_path):
    marker = str(tmp_path / "killed")

    class Killer(WorkerPlugin):
        finished = 0

        def transition(self, key, start, finish, **details):
            self.finished += (start, finish) == ("executing", "memory")
            if self.finished == 6 and not os.path.exists(marker):
                with open(marker, "x") as file:
                    file.write(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(Killer(), name="killer")
    found = cli.score(*shards, "--scheduler", client.scheduler.address)
    with open(marker) as file:
        assert int(file.read()) not in client.run(os.getpid).values()
    assert found == (1797, pytest.approx(oracle(digits), rel=1e-6))


@pytest.mark.parametrize("cell", [list, np.array])
def test_a_column_of_vectors_is_scored_or_its_loss_is_explained(cell, rng, oracle):
    x = rng.normal(size=(30, 4))
    frame = pd.DataFrame({"vector": [cell(row) for row in x.tolist()]})
    with dask.config.set({"dataframe.convert-string": False}):
        kept = dask.dataframe.from_pandas(frame, 2)
    assert diversa.dask.vendi(kept) == pytest.approx(oracle(x))
    converted = dask.dataframe.from_pandas(frame, 2)
    if cell is list:
        assert diversa.dask.vendi(converted) == pytest.approx(oracle(x))
    else:
        with pytest.raises(dv.InputError, match="convert-string"):
            diversa.dask.vendi(converted)


SAMPLED = {"method": "sampled", "rtol": 0.2}


def test_a_sampled_score_is_that_of_one_machine(client, cli, shards, digits):
    x, weights = digits.astype("float32"), np.arange(len(digits)) % 3
    expected = dv.spectrum(x, kernel="rbf", weights=weights, rng=3, **SAMPLED)
    found = diversa.dask.spectrum(
        da.from_array(x, 300), kernel="rbf", weights=weights, rng=3, client=client, **SAMPLED
    )
    assert (found.method, found.kernel, found.n_samples) == ("sampled", expected.kernel, 1797)
    assert found.interval() == pytest.approx(expected.interval(), rel=1e-3)
    options = ("--kernel", "rbf", "--method", "sampled", "--rtol", 0.2)
    here = cli.score(*shards, *options)
    assert cli.score(*shards, *options, "--scheduler", client.scheduler.address) == (
        1797,
        pytest.approx(here[1], rel=1e-3),
    )


def test_raw_texts_are_sampled_where_one_machine_would_estimate(
    client, cli, tmp_path, rng, monkeypatch
):
    words = [f"word{i}" for i in np.minimum(rng.zipf(1.3, 6000), 3000)]
    frame = pd.DataFrame({"text": [" ".join(words[i : i + 5]) for i in range(0, 6000, 5)]})
    frame["count"] = np.arange(1200) % 4 + 1
    for i in range(3):
        frame[400 * i : 400 * (i + 1)].to_json(
            tmp_path / f"{i}.jsonl", orient="records", lines=True
        )
    exact = dv.vendi(frame["text"], weights=frame["count"])
    found = cli.score(tmp_path / "*", "--weights", "count", "--scheduler", client.scheduler.address)
    assert found == (1200, pytest.approx(exact))
    monkeypatch.setattr("diversa.measures._parts.EXACT_SIDE", 1000)
    with pytest.warns(dv.EstimateWarning, match="this score is an estimate"):
        found = diversa.dask.vendi(tmp_path / "*", weights="count", rtol=0.2, client=client)
    expected = dv.vendi(frame["text"], weights=frame["count"], **SAMPLED)
    assert found == pytest.approx(expected, rel=1e-3)
    assert found == pytest.approx(exact, rel=0.05)


def test_a_bad_row_is_named_where_the_workers_sample(client, shards):
    np.save(shards[13], np.array([[1.0] * 64, [np.nan] * 64]))
    with pytest.raises(dv.InputError, match=r"part-13.npy: row 1 \(counting from 0\) holds NaN"):
        diversa.dask.vendi(shards, kernel="rbf", client=client, **SAMPLED)


def test_files_match_their_columns_by_name_under_any_kernel(tmp_path, digits):
    frame = pd.DataFrame(digits[:200] + 0.5).rename(columns="pixel_{}".format)
    frame[:100].to_csv(tmp_path / "a.csv", index=False)
    frame[100:][frame.columns[::-1]].to_parquet(tmp_path / "b.parquet")
    found = diversa.dask.vendi(tmp_path / "*", kernel="rbf")
    assert found == pytest.approx(dv.vendi(digits[:200], kernel="rbf"))
    frame.drop(columns="pixel_20").to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(dv.InputError, match="c.csv: its columns differ"):
        diversa.dask.vendi(tmp_path / "*", kernel="rbf")


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_a_series_of_vectors_and_numbered_columns_are_numbers(kernel, rng):
    x = rng.normal(size=(60, 4))
    series = dd.from_pandas(pd.DataFrame({"vector": x.tolist()}), npartitions=3).vector
    assert diversa.dask.vendi(series, kernel=kernel) == pytest.approx(dv.vendi(x, kernel=kernel))
    found = diversa.dask.vendi(dd.from_pandas(pd.DataFrame(x), 3), columns=[0, 1], kernel=kernel)
    assert found == pytest.approx(dv.vendi(x[:, :2], kernel=kernel))


def test_blank_texts_are_skipped_and_counted(client, cli, tmp_path):
    shards = [["[1] red fox", "", "blue whale"], ["", ""], ["red hen", ""]]
    for i, texts in enumerate(shards):
        pd.DataFrame({"text": texts}).to_json(tmp_path / f"{i}.jsonl", orient="records", lines=True)
    here, there = (
        cli.run("score", tmp_path / "*", "--json", *more)
        for more in ((), ("--scheduler", client.scheduler.address))
    )
    assert (there.stderr, json.loads(there.stdout)["skipped"]["empty"]) == (here.stderr, 4)
    frames = [pd.DataFrame({"text": texts}) for texts in shards]
    assert diversa.dask.vendi(frames) == pytest.approx(
        json.loads(here.stdout)["scores"][0]["vendi"]
    )
