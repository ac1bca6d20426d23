import json
import os
import signal

import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import WorkerPlugin

import diversa as dv
import diversa.dask


@pytest.fixture(scope="module")
def texts():
    """Noisy copies, a template, and rows that hold one of the first six."""
    rng, letters = np.random.default_rng(0), list("abcdefghijklmnopqrstuvwxyz")
    originals = [["".join(word) for word in rng.choice(letters, (70, 6))] for _ in range(60)]
    rows = [list(originals[i]) for i in rng.integers(60, size=240)]
    for row in rows[::2]:
        for place in rng.integers(15, 55, size=rng.integers(4)):
            row[place] = "".join(rng.choice(letters, 6))
    rows += [originals[0] + row[:4] for row in originals] + [
        a + b for a in rows[:6] for b in rows[:2]
    ]
    return [" ".join(rows[i]) for i in rng.permutation(len(rows))]


@pytest.fixture
def shards(tmp_path, texts):
    """With a row of no text, and a shard of no rows."""
    frame = pd.DataFrame({"text": ["", *texts]}).assign(shop=lambda f: f.index % 2)
    (folder := tmp_path / "in").mkdir()
    for i, (start, stop) in enumerate([(0, 100), (100, 100), (100, 220), (220, None)]):
        frame[start:stop].to_csv(folder / f"{i}.csv", index=False)
    (tmp_path / "test.jsonl").write_text(
        "".join(json.dumps({"question": t}) + "\n" for t in texts[:9])
    )
    return str(folder / "*.csv")


def same(found, expected):
    assert 0 < found.redundant < len(found.match)
    for field in ("keep", "match", "leaks", "spans", "conflicts"):
        assert getattr(found, field).tolist() == getattr(expected, field).tolist(), field
    np.testing.assert_allclose(found.similarity, expected.similarity)
    assert found.threshold == expected.threshold


@pytest.mark.parametrize("options", [{}, {"groups": "shop"}, {"labels": "shop"}])
def test_shards_of_text_keep_what_one_machine_keeps(client, shards, options):
    found = diversa.dask.duplicates(shards, client=client, **options)
    same(found, dv.duplicates(dv.read(shards), **options))


def test_leaks_are_found_in_a_frame_a_bag_and_lists(client, texts):
    items = [text[:250] for text in texts[:9]] + texts[9:12]
    table = pd.DataFrame({"text": texts})
    expected = dv.duplicates(dv.read(table), against=items, within=True)
    frame = dd.from_pandas(table, npartitions=3)
    same(diversa.dask.duplicates(frame, against=items, within=True, client=client), expected)
    expected = dv.duplicates(texts, against=items, within=True)  # beside a list, they are a corpus
    for source in (dask.bag.from_sequence(texts, npartitions=3), [texts[:7], [], texts[7:]]):
        same(diversa.dask.duplicates(source, against=items, within=True), expected)


@pytest.mark.parametrize("with_others", [False, True])
def test_embeddings_keep_what_one_machine_keeps(client, rng, with_others):
    x = rng.normal(size=(100, 24))[rng.integers(100, size=900)] + 0.08 * rng.normal(size=(900, 24))
    options = {"against": x[:30] + 0.01, "within": True} if with_others else {}
    found = diversa.dask.duplicates(da.from_array(x, (200, 12)), client=client, **options)
    same(found, dv.duplicates(x, **options))


def test_the_command_writes_a_shard_for_each_shard_though_a_worker_dies(
    client, cli, shards, tmp_path
):
    marker = str(tmp_path / "killed")

    class Killer(WorkerPlugin):
        finished = 0

        def transition(self, key, start, finish, **details):
            self.finished += (start, finish) == ("executing", "memory")
            if self.finished == 60 and not os.path.exists(marker):
                with open(marker, "x"):
                    os.kill(os.getpid(), signal.SIGKILL)

    def written(name, *more):
        options = "--against", tmp_path / "test.jsonl", "--within", "-o", tmp_path / name
        result = cli.json("dedup", shards, *options, "--pairs", tmp_path / f"{name}.csv", *more)
        files = {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        facts = [result[key] for key in ("match", "leaked", "spans", "skipped", "new_share")]
        return files, facts, (tmp_path / f"{name}.csv").read_text()

    client.register_plugin(Killer(), name="killer")
    there = written("there", "--scheduler", client.scheduler.address)
    assert os.path.exists(marker)
    assert there == written("here")
    assert sorted(there[0]) == ["0.csv", "1.csv", "2.csv", "3.csv"]


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ([np.eye(3)], {}, "no embeddings"),
        ([["a red fox"]], {"against": np.eye(3)}, "texts with texts"),
        ([["a red fox"], np.eye(3)], {}, "shard 1 holds another kind"),
        ([["a red fox"]], {"groups": [0]}, "must name a column"),
        ([["a red fox"]], {"output": "kept"}, "is for files"),
        ([[]], {}, "has no rows"),
        ([np.eye(3), np.eye(4)], {"threshold": 0.9}, "shard 1 has other columns"),
        ([np.eye(3), np.full((2, 3), np.nan)], {"kernel": "cosine"}, "shard 1"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused(source, options, words):
    with pytest.raises(dv.InputError, match=words):
        diversa.dask.duplicates(source, **options)
