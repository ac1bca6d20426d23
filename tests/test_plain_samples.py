"""What every function on samples checks at the door, where they are lists or data frames."""

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.compat import vendi as compat

SMILES = ["CCO", "c1ccccc1", "CC(=O)O", "CCN", "C[C@H](N)C(=O)O", "CCCl", "C#N", "OCCO"]
DNA = ["ACGTACGTACGTAA", "TTGTACGTACGTAC"] * 4


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(24, 3)) * [1, 5, 20], columns=list("xyz"))


@pytest.mark.parametrize(("texts", "kernel"), [(SMILES, "tanimoto"), (DNA, "kmer")])
@pytest.mark.parametrize(
    "call",
    [
        dv.vendi,
        dv.duplicates,
        lambda texts: dv.rarity(samples=pd.DataFrame({"text": texts})),
        lambda texts: dv.compare({"a": texts, "b": texts}, qs=1, resamples=5),
    ],
)
def test_texts_that_look_like_another_kind_get_a_warning_with_its_kernel(call, texts, kernel):
    with pytest.warns(UserWarning, match=f'compared as words. Pass kernel="{kernel}"') as caught:
        call(texts)
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("texts", [["1", "2"], ["no", "on"], ["C", "N"], ["I do", "I see"]])
def test_short_answers_are_not_taken_for_smiles(texts):
    assert dv.vendi(texts, q=0) == pytest.approx(2)


def test_a_named_kernel_or_a_metric_of_words_gets_no_such_warning():
    assert dv.vendi(SMILES, kernel="ngram") == pytest.approx(
        dv.vendi(dv.read(pd.DataFrame({"text": SMILES}), kind="text"))
    )
    assert len(dv.clusters(SMILES, 2, kernel="ngram").shares) == 2
    assert dv.metrics.distinct_n(DNA, 1) == 2 / 8


def test_an_id_column_gets_its_warning_in_any_set_of_samples(frame):
    with_id = frame.assign(id=range(24))
    plain = with_id.to_numpy()
    for call in (
        lambda: dv.rarity(samples=with_id),
        lambda: dv.metrics.frechet_distance(plain, with_id),
        lambda: dv.compare({"a": plain, "b": with_id}, qs=1, resamples=5),
    ):
        with pytest.warns(UserWarning, match="every column of the frame is a feature, even id"):
            call()


@pytest.mark.parametrize("opened", [pd.DataFrame, dv.read])
@pytest.mark.parametrize(
    "call",
    [
        dv.metrics.frechet_distance,
        dv.metrics.prdc,
        dv.metrics.precision_recall_curve,
        lambda a, b: dv.compare({"a": a}, reference=b),
        lambda a, b: dv.duplicates(a, against=b),
    ],
)
def test_the_same_columns_in_another_order_are_refused(call, opened, frame):
    with pytest.raises(dv.InputError, match="has the columns of .* in another order"):
        call(opened(frame), frame[list("zyx")])


def test_values_per_row_in_another_order_of_the_index_are_refused(frame):
    values = pd.Series(np.arange(24) % 8)[::-1]
    with pytest.raises(dv.InputError, match="samples and weights have the same index"):
        dv.clusters(frame, 2, reference=frame, weights=values)
    with pytest.raises(dv.InputError, match="a: samples and groups have the same index"):
        dv.compare({"a": frame, "b": frame}, groups=values)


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
