"""What every function on samples checks at the door, where they are lists or data frames."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import scale

import diversa as dv
from diversa.compat import vendi as compat

SMILES = ["CCO", "c1ccccc1", "CC(=O)O", "CCN", "C[C@H](N)C(=O)O", "CCCl", "C#N", "OCCO"]
DNA = ["ACGTACGTACGTAA", "TTGTACGTACGTAC"] * 4


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(24, 3)) * [1, 5, 20], columns=list("xyz"))


@pytest.mark.parametrize(("texts", "kernel"), [(SMILES, "tanimoto"), (DNA, "canonical")])
def test_texts_that_spell_another_kind_get_its_kernel(texts, kernel):
    assert dv.spectrum(texts).kernel.name == kernel
    assert dv.rarity(pd.DataFrame({"text": texts})) == pytest.approx(
        dv.rarity(texts, kernel=kernel)
    )
    assert dv.compare({"a": texts, "b": texts}, qs=1, resamples=5).kernel.name == kernel


@pytest.mark.parametrize("texts", [["1", "2"], ["no", "on"], ["C", "N"], ["I do", "I see"]])
def test_short_answers_are_not_taken_for_smiles(texts):
    assert dv.vendi(texts, q=0) == pytest.approx(2)


def test_a_named_kernel_or_a_metric_of_words_takes_them_as_words():
    assert dv.vendi(SMILES, kernel="words") == pytest.approx(
        dv.vendi(dv.read(pd.DataFrame({"text": SMILES}), kind="text"))
    )
    assert len(dv.clusters(SMILES, 2, kernel="ngram").shares) == 2
    assert dv.metrics.distinct_n(DNA, 1) == 2 / 8


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_bare_frame_is_read_as_a_dataset_is(frame, oracle, library):
    table = frame.assign(id=range(100, 124), label=[0, 1] * 12)
    if library != "pandas":
        module = pytest.importorskip(library)
        table = module.from_pandas(table) if library == "polars" else module.table(table)
    assert dv.vendi(table) == dv.vendi(dv.read(table)) == pytest.approx(oracle(scale(frame)))
    assert dv.vendi(table, kernel="cosine") == pytest.approx(oracle(frame))
    assert dv.rarity(samples=table) == pytest.approx(dv.rarity(scale(frame)))
    assert dv.metrics.frechet_distance(frame.to_numpy(), table) == pytest.approx(0, abs=1e-6)
    assert dv.by_group(table, "label").sizes == {0: 12, 1: 12}
    assert dv.clusters(table, 2).labels.tolist() == dv.clusters(dv.read(table), 2).labels.tolist()


def test_the_rows_of_a_result_are_those_of_the_bare_frame():
    frame = pd.DataFrame({"id": [1, 2, 3], "text": ["a red fox ran", "", "A red fox ran."]})
    with pytest.raises(dv.InputError, match=r"row 1 .* is empty"):
        dv.duplicates(frame)
    assert dv.duplicates(frame[["text"]]).keep.tolist() == [0, 1]


def test_a_kernel_of_your_own_gets_every_column_of_a_frame():
    frame = pd.DataFrame({"id": [1, 2, 3], "city": ["Oslo", "Oslo", "Rome"]})
    assert dv.vendi(frame, kernel=lambda a, b: a[1] == b[1], q=0) == pytest.approx(2)


@pytest.mark.parametrize("opened", [pd.DataFrame, dv.read])
def test_the_same_columns_in_another_order_are_matched_by_name(opened, frame):
    first, second = opened(frame), frame[list("zyx")]
    assert dv.metrics.frechet_distance(first, second) == pytest.approx(0, abs=1e-6)
    assert dv.duplicates(first, against=second).match.tolist() == list(range(24))
    with pytest.raises(dv.InputError, match="has the columns of .* in another order"):
        dv.duplicates(first, against=second, kernel=lambda a, b: (a == b).all())


@pytest.mark.parametrize(
    "call",
    [
        dv.vendi,
        dv.rarity,
        dv.report,
        compat.score_X,
        lambda x: dv.Accumulator().update(x),
        lambda x: dv.clusters(np.eye(2), reference=x),
    ],
)
def test_a_bad_row_raises_the_public_error_and_no_private_subclass(call):
    with pytest.raises(dv.InputError, match=r"row 1 \(counting from 0\) holds NaN") as caught:
        call([[1, 0], [np.nan, 1]])
    assert caught.type is dv.InputError


def test_an_error_about_labels_names_the_parameter_that_gave_them():
    with pytest.raises(dv.InputError, match="^groups has no value in row 1"):
        dv.rarity(np.eye(2), groups=[0, None])
    with pytest.raises(dv.InputError, match="^predictions has no value in row 1"):
        dv.metrics.mode_count([0, None])
