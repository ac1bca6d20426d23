import numpy as np
import pandas as pd
import pytest

from diversa import InputError, ensemble

VOTES = pd.DataFrame(
    {"id": ["007", "010", "003"], "=rf": ["cat", "dog", "dog"], "net": ["cat", "cat", "dog"]}
)
TRUTH = pd.DataFrame({"id": ["003", "007", "010"], "label": ["dog", "cat", "dog"]})


@pytest.fixture(params=["file", "memory"])
def source(request, tmp_path):
    def made(frame, name="p"):
        if request.param == "memory":
            return frame
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        return tmp_path / f"{name}.csv"

    return made


def test_rows_are_matched_by_ids_that_stay_as_they_were_written(source):
    data = ensemble.read(source(VOTES), labels=source(TRUTH, "y"))
    assert (data.members, data.ids.tolist()) == (["=rf", "net"], ["007", "010", "003"])
    assert data.predictions.tolist() == [["cat", "dog", "dog"], ["cat", "cat", "dog"]]
    assert (data.y.tolist(), data.classes) == (["cat", "dog", "dog"], None)
    assert data.infer_loss()[0] == "zero_one"
    assert any("matched by id" in note for note in data.notes)


def test_without_labels(source):
    data = ensemble.read(source(VOTES))
    assert (data.y, data.members, data.predictions.shape) == (None, ["=rf", "net"], (2, 3))
    first = pd.DataFrame({"id": [1, 2], "p_dog": [0.25, 0.5], "p_cat": [0.75, 0.5]})
    second = pd.DataFrame({"id": [2, 1], "cat": [0.125, 1], "dog": [0.875, 0]})
    data = ensemble.read({"a": source(first, "1"), "b": source(second, "2")})
    assert (data.members, data.classes) == (["a", "b"], ["cat", "dog"])
    assert data.predictions.tolist() == [[[0.75, 0.25], [0.5, 0.5]], [[1, 0], [0.125, 0.875]]]
    submissions = [source(TRUTH, "1"), source(TRUTH[::-1], "2")]
    assert ensemble.read(submissions).predictions.tolist() == [["dog", "cat", "dog"]] * 2


def test_labels_may_be_a_column_or_an_array(source):
    y = ["dog", "dog", "cat"]
    for data in (
        ensemble.read(source(VOTES.assign(truth=y)), labels="truth"),
        ensemble.read(source(VOTES), labels=np.array(y)),
    ):
        assert (data.members, data.y.tolist()) == (["=rf", "net"], y)


def test_an_error_names_pythons_options(source):
    with pytest.raises(InputError, match="choose the labels with label_column="):
        ensemble.read(source(VOTES), labels=source(VOTES, "y"))


@pytest.mark.parametrize("spell", [str.upper, lambda word: word.replace("dog", "Dog")])
def test_a_member_that_spells_its_labels_otherwise_is_not_left_out(source, spell):
    data = ensemble.read(source(VOTES.assign(net=VOTES.net.map(spell))), labels=source(TRUTH, "y"))
    plain = ensemble.read(source(VOTES), labels=source(TRUTH, "y"))
    found, expected = (ensemble.decompose(x, loss="zero_one", ties="split") for x in (data, plain))
    assert found.to_dict() == expected.to_dict()


@pytest.mark.parametrize("gap", [None, "NA", "null", "?"])
def test_a_missing_vote_is_a_gap(source, gap):
    data = ensemble.read(source(VOTES.assign(net=["cat", gap, "dog"])), labels=source(TRUTH, "y"))
    coverage = ensemble.decompose(data, loss="zero_one", ties="split").coverage
    assert coverage[data.members.index("net")] == pytest.approx(2 / 3)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "npy"])
def test_weights_are_read_back_by_name(tmp_path, suffix):
    path = tmp_path / f"weights.{suffix}"
    ensemble.read({"=rf": [0], "net": [1]}).write_weights([3, 1], path)
    assert ensemble.read({"net": [1], "=rf": [0]}).read_weights(path).tolist() == [0.25, 0.75]
    with pytest.raises(InputError, match="no weight for member 'svm'"):
        ensemble.read({"net": [1], "=rf": [0], "svm": [0]}).read_weights(path)
    with pytest.raises(InputError, match="gives weight to 'net'"):
        ensemble.read({"=rf": [0]}).read_weights(path)
    path.write_bytes(path.read_bytes()[:9])
    with pytest.raises(InputError, match="damaged"):
        ensemble.read({"net": [1], "=rf": [0]}).read_weights(path)


def test_a_bare_array_of_weights_as_the_release_saved_it_keeps_opening(tmp_path):
    path, named = tmp_path / "w.npy", ensemble.read({"net": [1, 0], "forest": [0, 0]})
    np.save(path, [0.75, 0.25])
    (tmp_path / "p.csv").write_text("1,0\n1,1\n0,1\n")
    for unnamed in (np.eye(2, 3) * 2, [[1, 0], [0, 0]], tmp_path / "p.csv"):
        assert ensemble.read(unnamed).read_weights(path).tolist() == [0.75, 0.25]
    assert named.read_weights(path).tolist() == [0.75, 0.25]
    np.save(path, [2, 2])
    assert named.read_weights(path).tolist() == [0.5, 0.5]


def test_an_array_of_weights_that_lost_part_of_its_names_is_damaged(tmp_path):
    path, data = tmp_path / "w.npy", ensemble.read({"net": [1], "forest": [0]})
    data.write_weights([3, 1], path)
    assert np.load(path).tolist() == [0.75, 0.25]
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="damaged"):
        data.read_weights(path)


def test_weights_never_replace_an_input(tmp_path):
    VOTES.to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(InputError, match="one of the inputs"):
        ensemble.read(tmp_path / "p.csv").write_weights([1, 1], tmp_path / "p.csv")


def test_results_as_frames():
    given = {"predictions": {"low": [-1] * 5, "high": [3] * 5}, "y": [0] * 5, "loss": "squared"}
    frame = ensemble.decompose(**given).to_frame()
    assert frame.to_numpy().tolist() == [["low", 1, 9], ["high", 9, 1]]
    certificate = ensemble.certify(**given, value_range=(-1, 3), fixed_weights=True)
    assert dict(certificate.to_frame().to_numpy()) == certificate.bounds
    losses = dict(ensemble.cross_validate(**given, k=1).to_frame().iloc[:, :2].to_numpy())
    expected = {"equal_weights": 1, "best_member": 1, "fitted_weights": 0, "pruned": 1}
    assert losses == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    ("names", "members"),
    [
        (["forest", "svm.v2"], ["forest", "svm.v2"]),
        (["forest", None], ["forest", "1"]),
        (["pred", "pred"], ["0", "1"]),
        ([None, None], ["0", "1"]),
    ],
)
def test_series_name_their_members_where_the_names_differ(library, names, members):
    series = pytest.importorskip(library).Series
    votes = [[0, 1, 1], [0, 1, 0]]
    sources = [
        series(own).rename(name) if name else series(own)
        for own, name in zip(votes, names, strict=True)
    ]
    data = ensemble.read(sources, labels=series([1, 1, 0]))
    assert (data.members, data.predictions.tolist()) == (members, votes)
    assert data.y.tolist() == [1, 1, 0]


@pytest.mark.parametrize("key", ["answer", "correct_answer"])
def test_a_panels_answer_key_does_not_vote(key, tmp_path):
    (path := tmp_path / "panel.csv").write_text(
        f"id,{key},x,z,w\n1,A,A,A,B\n2,B,B,C,B\n3,C,A,C,C\n"
    )
    assert list(ensemble.read(path).members) == ["x", "z", "w"]
