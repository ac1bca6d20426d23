import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import diversa as dv
from diversa.curate.duplicates._screen import Screen
from diversa.measures._shards import Job


def z_scores(x, weights=None):
    x = np.asarray(x, float)
    centered = x - np.average(x, axis=0, weights=weights)
    return centered / np.sqrt(np.average(centered**2, axis=0, weights=weights))


@pytest.fixture
def frame(rng):
    mixed = rng.normal(size=(120, 4)) @ rng.normal(size=(4, 4))
    return pd.DataFrame(mixed * [1, 50, 0.01, 3] + 100, columns=["age", "pay", "dose", "mass"])


@pytest.fixture
def shards(frame, tmp_path):
    for i in range(3):
        frame[40 * i : 40 * i + 40].to_csv(tmp_path / f"{i}.csv", index=False)
    return sorted(tmp_path.glob("*.csv"))


def test_no_unit_changes_the_score_of_measurements(frame, oracle):
    converted = frame.assign(pay=frame.pay * 1e150, dose=frame.dose * 1.8 + 32, constant=0.1)
    assert dv.read(frame).kind == "measurements"
    assert dv.vendi(converted) == pytest.approx(oracle(z_scores(frame)))
    assert dv.vendi(frame[["pay"]]) == pytest.approx(dv.vendi(frame.pay / 7, kernel="rbf"))
    assert dv.vendi(frame.iloc[[3] * 5]) == pytest.approx(1)


def test_weights_are_repeats_in_the_mean_and_deviation_too(frame, rng):
    counts = rng.integers(4, size=len(frame))
    repeated = frame.loc[frame.index.repeat(counts)]
    assert dv.vendi(frame.assign(n=counts), weights="n") == pytest.approx(dv.vendi(repeated))


def test_numbered_columns_and_named_kernels_take_the_numbers_as_they_are(frame, oracle):
    raw, numbered = oracle(frame), frame.set_axis([f"dim_{i}" for i in range(4)], axis=1)
    assert dv.vendi(dv.read(frame, kind="numbers")) == pytest.approx(raw)
    assert dv.vendi(frame, kernel="cosine") == pytest.approx(raw)
    assert dv.read(numbered).kind == "numbers"
    assert dv.vendi(dv.read(numbered, kind="measurements")) == pytest.approx(dv.vendi(frame))


def test_streams_shards_and_dask_give_the_same_score(frame, shards, tmp_path, oracle):
    dd = pytest.importorskip("dask.dataframe")
    import diversa.dask

    expected = pytest.approx(oracle(z_scores(frame)))
    assert dv.vendi(dv.read(shards)) == expected
    assert dv.vendi(dv.read(shards), checkpoint=tmp_path / "run.npz") == expected
    assert diversa.dask.vendi(shards) == expected
    spread = dd.from_pandas(frame.assign(id=range(120), label=1, n=2.0), npartitions=5)
    assert diversa.dask.vendi(spread, weights="n") == expected
    assert dv.vendi(spread, weights="n") == expected
    assert diversa.dask.vendi(spread, columns=list(frame)) == expected
    assert diversa.dask.vendi(spread, weights="n", kernel="cosine") == pytest.approx(oracle(frame))


def test_a_checkpoint_goes_on_under_its_own_kernel(cli, frame, shards, tmp_path, oracle):
    checkpoint = "--checkpoint", tmp_path / "run.npz"
    cli.json("score", *shards[:2], "--kernel", "cosine", *checkpoint)
    result = cli.json("score", *shards, *checkpoint)
    assert (result["kernel"], result["resumed"]) == ("cosine", 2)
    assert result["scores"][0]["vendi"] == pytest.approx(oracle(frame))


def test_a_checkpoint_keeps_its_moments_until_a_shard_is_added(
    cli, frame, shards, tmp_path, oracle, monkeypatch
):
    checkpoint = "--checkpoint", tmp_path / "run.npz"
    cli.json("score", *shards[:2], *checkpoint)
    original = Job.shard

    def stopping(job, path, columns):
        if path.endswith("2.csv"):
            raise KeyboardInterrupt
        return original(job, path, columns)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "shard", stopping)
        assert cli.run("score", *shards, *checkpoint).exit_code == 130
    monkeypatch.delattr(Job, "shard_moments")
    result = cli.json("score", *shards, *checkpoint)
    assert result["resumed"] == 2
    assert result["scores"][0]["vendi"] == pytest.approx(oracle(z_scores(frame)))


def test_only_the_same_wines_are_copies(shared):
    data = dv.read(shared / "winequality-white.csv")
    expected = np.flatnonzero(~pd.DataFrame(data.samples).duplicated()).tolist()
    assert (
        dv.duplicates(data).keep.tolist() == dv.duplicates(data.samples).keep.tolist() == expected
    )
    assert len(expected) == 4898 - 937


def test_the_words_and_flags_of_a_row_are_among_its_values():
    frame = pd.DataFrame({"id": [7, 8, 9, 10], "age": 30.5, "pay": 0.0, "city": list("aaba")})
    frame = frame.assign(smokes=[True, False, True, True])
    assert dv.duplicates(frame).match.tolist() == [-1, -1, -1, 0]
    assert dv.duplicates(frame[:3], against=frame[["age", "pay"]][3:]).match.tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["target", "timestamp", "nanoseconds"])
def test_rows_that_differ_in_a_label_or_a_time_are_kept(name, tmp_path):
    frame = pd.DataFrame({"age": 30.5, "pay": 2.5, name: 2**60 + np.array([0, 1, 0])})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for samples in (frame, dv.read(tmp_path / "a.csv")):
        assert dv.duplicates(samples).match.tolist() == [-1, -1, 0]
    assert dv.duplicates(frame, labels=name).conflicts.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "walks", "places"])
def test_an_array_that_is_no_embedding_loses_only_identical_rows(name, rng):
    made_up = {"walks": rng.normal(size=(900, 64)).cumsum(1), "places": rng.normal(size=(900, 2))}
    x = made_up[name] if name in made_up else getattr(datasets, f"load_{name}")().data
    x = np.vstack([x, x[:3], np.zeros_like(x[:2])])
    assert len(dv.duplicates(x).keep) == len(np.unique(x, axis=0))


@pytest.mark.parametrize("offset", [0, 9])
def test_embeddings_lose_their_near_copies_whatever_they_share(rng, offset):
    x = rng.normal(size=(300, 48)) + offset * rng.normal(size=48)
    x = np.vstack([x, x[:20] + 0.02 * rng.normal(size=(20, 48))])
    assert dv.duplicates(x).keep.tolist() == list(range(300))


def test_the_pairs_within_a_huge_cluster_are_not_searched(rng, monkeypatch):
    x = rng.normal(size=(9000, 32))
    x[1000:] = x[5] + 0.01 * rng.normal(size=(8000, 32))
    searched, pairs = [], Screen._pairs

    def counting(screen, strip):
        searched.append(len(strip.down) * len(strip.across))
        return pairs(screen, strip)

    monkeypatch.setattr(Screen, "_pairs", counting)
    found = dv.duplicates(x)
    assert (found.keep.tolist(), set(found.match[1000:])) == (list(range(1000)), {5})
    assert [len(rows) for rows in found.clusters] == [8001]
    assert sum(searched) < 8000**2 / 4
