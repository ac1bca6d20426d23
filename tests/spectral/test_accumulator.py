import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import diversa as dv
from diversa.kernels import Cosine


def filled(batch, weights=None, **options):
    accumulator = dv.Accumulator(**options)
    accumulator.update(batch, weights)
    return accumulator


def test_any_split_and_any_container_give_the_whole_score(rng, oracle):
    x, w = rng.normal(size=(100, 6)) + 1, rng.random(100) * np.arange(100)
    w[60:70], w[90:] = 0, 1
    first, second = filled(x[:1], w[:1]), filled(sp.csr_array(x[1:60]), w[1:60])
    first.update(x[:0])
    first.update(x[60:70], w[60:70])
    second.update(torch.tensor(x[70:90], requires_grad=True), torch.tensor(w[70:90]))
    second.update(x[90:].tolist())
    before = second.spectrum().vendi()
    first.merge(second)
    first.merge(dv.Accumulator())
    assert (first.n_samples, first.spectrum().vendi()) == (100, pytest.approx(oracle(x, 1, w)))
    assert second.spectrum().vendi() == before


def test_a_merged_accumulator_shares_nothing_with_its_source():
    source, target = filled(np.eye(3)[:2]), dv.Accumulator()
    target.merge(source)
    target.update(np.eye(3)[2:])
    assert [a.spectrum().vendi(0) for a in (source, target)] == [2, 3]


def test_dtype_sets_the_precision_of_the_products(digits):
    x = digits.astype("float32")
    assert filled(x, dtype=np.float64).spectrum().vendi(0) == 61
    with pytest.warns(dv.PrecisionWarning):
        filled(x).spectrum().vendi(0)


@pytest.mark.parametrize(
    ("batch", "weights", "message"),
    [
        ([[1, 2, 3]], None, "has 3 columns, but earlier rows had 2"),
        ([[1, 2], [np.nan, 1]], None, "row 1"),
        ([[1, 2]], [-1], "negative"),
        ([[1, 2], [2, 1]], [1e308, 1e308], "Scale them down"),
    ],
)
def test_a_refused_batch_changes_nothing(batch, weights, message):
    accumulator = filled(np.eye(2))
    with pytest.raises(dv.InputError, match=message):
        accumulator.update(batch, weights)
    assert (accumulator.n_samples, accumulator.spectrum().vendi()) == (2, pytest.approx(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dv.Accumulator("rbf"), "cannot stream"),
        (lambda: dv.Accumulator(Cosine(center=True)), "cannot stream"),
        (lambda: dv.Accumulator(dtype="int8"), "dtype must be"),
        (lambda: dv.Accumulator().spectrum(), "no rows"),
        (lambda: dv.Accumulator().merge(dv.Accumulator(Cosine("together"))), "same kernel"),
    ],
)
def test_misuse_names_its_cause(call, message):
    with pytest.raises(dv.InputError, match=message):
        call()


class TestFiles:
    def test_a_loaded_accumulator_goes_on_as_the_saved_one_would(self, rng, tmp_path):
        saved = filled(rng.random((20, 4)), rng.random(20), kernel=Cosine("together"), dtype="f4")
        saved.save(tmp_path / "state")
        loaded = dv.Accumulator.load(tmp_path / "state")
        for accumulator in (saved, loaded):
            accumulator.update([[0, 0, 0, 0], [0.1, 0.2, 0.3, 0.4]])
        assert loaded.spectrum().to_dict() == saved.spectrum().to_dict()

    def test_an_empty_one_can_be_saved(self, tmp_path):
        dv.Accumulator().save(tmp_path / "state")
        assert dv.Accumulator.load(tmp_path / "state").n_samples == 0

    def test_version_1_keeps_opening(self):
        # It holds the rows (1, 0), (0, 2) and (0, 0) with weights 5, 3 and 2.
        accumulator = dv.Accumulator.load(Path(__file__).with_name("accumulator-v1.npz"))
        spectrum = accumulator.spectrum()
        assert (spectrum.n_samples, spectrum.kernel) == (3, Cosine(zero="together"))
        assert spectrum.eigenvalues == pytest.approx([0.5, 0.3, 0.2])

    def test_a_failed_save_leaves_the_old_file(self, tmp_path, monkeypatch):
        filled(np.eye(2)).save(tmp_path / "state")

        def fail(file, **_):
            file.write(b"half")
            raise OSError("disk full")

        monkeypatch.setattr(np, "savez", fail)
        with pytest.raises(OSError, match="disk full"):
            filled(np.eye(3)).save(tmp_path / "state")
        assert dv.Accumulator.load(tmp_path / "state").n_samples == 2
        assert [path.name for path in tmp_path.iterdir()] == ["state"]

    def test_other_files_are_refused(self, tmp_path):
        path = tmp_path / "state.npz"
        filled(np.eye(2)).save(path)
        whole = path.read_bytes()
        with np.load(path) as archive:
            header, matrix = json.loads(str(archive["header"])), archive["matrix"]
        for content in (b"", whole[:-30], pickle.dumps(filled(np.eye(2)))):
            path.write_bytes(content)
            with pytest.raises(dv.InputError, match="not a saved accumulator"):
                dv.Accumulator.load(path)
        np.savez(path, header=json.dumps(header | {"version": 99}), matrix=matrix)
        with pytest.raises(dv.InputError, match="version 99.*Upgrade"):
            dv.Accumulator.load(path)


@pytest.mark.parametrize("seed", range(3))
def test_many_equal_updates_add_no_rank(seed):
    one, total = filled(np.random.default_rng(seed).normal(size=(3, 4))), dv.Accumulator()
    for _ in range(30_000):
        total.merge(one)
    assert total.spectrum().vendi(0) == 3


def test_frames_must_keep_their_columns_in_order():
    frame = pd.DataFrame({"a": [1.0], "b": [0.0]})
    with pytest.raises(dv.InputError, match="another order"):
        filled(frame).update(frame[["b", "a"]])
