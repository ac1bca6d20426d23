"""From held-out predictions to a file of combined ones."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from diversa import ensemble

RNG = np.random.default_rng(0)
N, NAMES, WORDS = 120, ["forest", "net", "svm"], np.array(["cat", "dog", "owl"])
NOISE = np.array([1, 1.3, 3])[:, None]
Y, TARGETS = RNG.integers(0, 3, N), RNG.normal(size=N)
P = softmax(2 * np.eye(3)[Y] + NOISE[:, :, None] * RNG.normal(size=(3, N, 3)), axis=2)
VALUES = TARGETS + NOISE * RNG.normal(size=(3, N))
IDS = ["007", "1.10", "1e5", "-3", "a,b", "9007199254740993", "12.0"]
NEW = slice(len(IDS))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(path, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def files(pattern, ids, columns_of):
    """A file per member, each with its rows and columns in another order."""
    paths = [pattern.format(name) for name in NAMES]
    for i, path in enumerate(paths):
        Path(path).parent.mkdir(exist_ok=True)
        frame = pd.DataFrame(columns_of(i), index=pd.Index(ids, name="Id"))
        frame.iloc[np.roll(range(len(ids)), i), :: 1 if i else -1].to_csv(path)
    return paths


def regression(seen="oof/{}.csv", new="test/{}.csv"):
    labels = table("y.csv", Id=range(N), price=TARGETS)
    command = "ensemble", *files(seen, range(N), lambda i: {"pred": VALUES[i]}), "--labels", labels
    return command, files(new, IDS, lambda i: {"pred": VALUES[i, NEW]})


def classification():
    labels = table("y.csv", Id=range(N), animal=WORDS[Y])
    seen = files("oof/{}.csv", range(N), lambda i: dict(zip(WORDS, P[i].T, strict=True)))
    new = files("test/{}.csv", IDS, lambda i: dict(zip(WORDS, P[i, NEW].T, strict=True)))
    return ("ensemble", *seen, "--labels", labels), new


def written(path="out.csv"):
    with open(path, newline="") as file:
        header, *rows = csv.reader(file)
    return header, {row[0]: row[1:] for row in rows}


def numbers(rows):
    return np.array([rows[name] for name in IDS], float).squeeze()


@pytest.mark.parametrize(
    "patterns",
    [("oof/{}.csv", "test/{}.csv"), ("oof_{}.csv", "{}-test.csv"), ("{}/oof.csv", "{}/sub.csv")],
)
def test_weights_for_a_metric_are_applied_by_name_and_id(cli, patterns):
    command, new = regression(*patterns)
    result = cli.run(
        *command, "--metric", "mae", "--fit-weights", "--apply", *new[::-1], "-o", "out.csv"
    )
    assert "Fitted weights are better than equal weights: the held-out mae" in result.stdout
    weights = ensemble.fit_weights(VALUES, TARGETS, loss="squared", metric="mae")
    header, rows = written()
    assert header == ["Id", "price"]
    assert numbers(rows) == pytest.approx(weights @ VALUES[:, NEW])


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_saved_weights_are_applied_later(cli, suffix):
    command, new = regression("oof_{}.csv", "test_{}.csv")
    weights = cli.json(*command, "--prune", 2, "-o", f"w.{suffix}")["weights"]
    assert weights[2] == 0
    for words in (new[1::-1], ["--apply", *new], [*command[1:], "--apply", *new]):
        cli.json("ensemble", *words, "--weights", f"w.{suffix}", "-o", "out.csv")
        assert numbers(written()[1]) == pytest.approx(weights @ VALUES[:, NEW])
    assert "forest" in cli.error("ensemble", *new[1:], "--weights", f"w.{suffix}", "-o", "out.csv")


def test_probabilities_get_a_column_per_class_or_a_label(cli):
    command, new = classification()
    command = *command, "--apply", *new, "-o", "out.csv"
    weights = cli.json(*command, "--metric", "log_loss", "--fit-weights")["weights"]
    header, rows = written()
    expected = np.tensordot(weights, P[:, NEW], 1)
    assert (header, numbers(rows)) == (["Id", *WORDS], pytest.approx(expected))
    votes = ensemble.combine(WORDS[P[:, NEW].argmax(axis=2)], loss="zero_one")
    for options, labels in (
        (["--metric", "log_loss", "--fit-weights", "--as-labels"], WORDS[expected.argmax(axis=1)]),
        (["--loss", "zero_one"], votes),
    ):
        cli.json(*command, *options)
        assert written() == (["Id", "animal"], {i: [x] for i, x in zip(IDS, labels, strict=True)})


SPELLINGS = [
    ["007", "010"],
    ["1.0", "2.0"],
    ["FALSE", "TRUE"],
    ["-1", "+1"],
    ["1e2", "1e3"],
    ["1.0", "x"],
    ["01", "x"],
    ["m²", "m³"],
]


@pytest.mark.parametrize("labels", [["no", "yes"], [-1, 1], [False, True], *SPELLINGS])
def test_labels_are_written_as_they_were_read(cli, labels):
    is_owl, labels = (Y == 2).astype(int), np.array(labels)
    votes = dict(zip(NAMES, labels[(P[:, :, 2] > 0.5).astype(int)], strict=True))
    seen = table("oof.csv", **votes, target=labels[is_owl])
    new = table("test.csv", patient=["p", "q"], **dict.fromkeys(NAMES[::-1], labels[[0, 0]]))
    cli.json("ensemble", seen, "--labels", "target", "--apply", new, "-o", "out.csv")
    assert written() == (["patient", "target"], {"p": [str(labels[0])], "q": [str(labels[0])]})


@pytest.mark.parametrize("labels", SPELLINGS)
def test_votes_keep_their_spelling_without_labels_and_beside_abstentions(cli, labels):
    votes = table("v.csv", id=range(4), a=labels * 2, b=labels * 2)
    cli.json("ensemble", votes, "--loss", "zero_one", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").iloc[:, 1].tolist() == labels * 2
    table(votes, id=range(5), a=[*labels * 2, "?"], b=[*labels * 2, ""])
    cli.json("ensemble", votes, "--abstain", "?", "-o", "out.csv")
    assert [label for (label,) in written()[1].values()] == [*labels * 2, ""]


@pytest.mark.parametrize("labels", SPELLINGS[:3] + SPELLINGS[5:7])
@pytest.mark.parametrize("are_columns_named", [True, False])
def test_classes_keep_their_spelling_as_headings_and_as_labels(cli, labels, are_columns_named):
    p = np.array([[0.75, 0.25], [0.25, 0.75]])
    if are_columns_named:
        columns = dict(zip(labels, p.T, strict=True))
        sources = [table(name, id=["p", "q"], **columns) for name in ("a.csv", "b.csv")]
        sources.append("--header")
    else:
        np.save("a.npy", p), np.save("b.npy", p)
        sources = ["a.npy", "b.npy", "--classes", ",".join(labels)]
    cli.json("ensemble", *sources, "-o", "out.csv")
    assert written()[0][-2:] == labels
    cli.json("ensemble", *sources, "--as-labels", "-o", "out.csv")
    assert pd.read_csv("out.csv", dtype=str).iloc[:, -1].tolist() == labels


def test_the_labels_spell_a_class_before_the_members_do(cli):
    seen = table("oof.csv", a=[7, 10] * 3, b=[7, 7, 10] * 2, target=["007", "010", "010"] * 2)
    new = table("test.csv", id=["p", "q", "r"], a=["7", "10", "012"], b=["7", "10", "012"])
    cli.json("ensemble", seen, "--labels", "target", "--apply", new, "-o", "out.csv")
    assert written()[1] == {"p": ["007"], "q": ["010"], "r": ["012"]}


def test_plain_numbers_and_means_stay_numbers(cli):
    table("v.csv", id=["p", "q"], a=["7", "10"], b=["7", "10"])
    cli.json("ensemble", "v.csv", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [7, 10]
    table("v.csv", id=["p", "q"], a=["007", "010"], b=["007", "010"])
    cli.json("ensemble", "v.csv", "--loss", "squared", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [7, 10]


def test_other_formats_and_several_outputs(cli):
    seen = files("oof/{}.csv", range(N), lambda i: {"x": VALUES[i], "z": -VALUES[i]})
    new = files("test/{}.csv", IDS, lambda i: {"z": -VALUES[i, NEW], "x": VALUES[i, NEW]})
    command = "ensemble", *seen, "--labels", table("y.csv", Id=range(N), x=TARGETS, z=-TARGETS)
    for name in ("out.parquet", "out.npy"):
        cli.json(*command, "--apply", *new, "-o", name)
    frame, mean = pd.read_parquet("out.parquet"), VALUES[:, NEW].mean(axis=0)
    assert (frame.Id.tolist(), frame.x.to_numpy()) == (IDS, pytest.approx(mean))
    assert np.load("out.npy") == pytest.approx(np.c_[mean, -mean])


def test_what_is_missing_is_named_and_nothing_is_written(cli):
    command, new = classification()

    def error(*paths):
        return cli.error(*command, "--fit-weights", "--apply", *paths, "-o", "out.csv")

    assert "lack member 'svm'" in error(*new[:2])
    assert "lack member 'net'" in error(new[0])
    whole = pd.read_csv(new[1], dtype=str)
    assert "'extra' is only among" in error(*new, table("extra.csv", **whole))
    assert "'007'" in error(*new[::2], table(new[1], **whole[whole.Id != "007"]))
    assert "'net' have no column for 'dog'" in error(
        *new[::2], table(new[1], **whole.drop(columns="dog"))
    )
    assert "'fox'" in error(*new[::2], table(new[1], **whole, fox=0.0))
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (["--apply", "test/net.csv"], "with -o"),
        (["--apply", "test/net.csv", "-o", "test/net.csv"], "one of the inputs"),
        (["--weights", "w.csv", "--fit-weights"], "Drop it"),
        (["--groups", "Id"], "Add --fit-weights"),
        (["--sample-weight", "mass"], "--sample-weight mass is no column"),
        (["--metric", "accuracy"], "Make --loss cross_entropy"),
        (["--ties", "split"], "--ties is for votes"),
    ],
)
def test_options_that_do_not_fit(cli, options, text):
    assert text in cli.error(*regression()[0], *options)


def test_without_labels_it_only_combines(cli):
    assert "--labels is missing" in cli.error("ensemble", *regression()[1])


def test_it_says_when_fitted_weights_do_not_help(cli, rng):
    path = table("p.csv", **dict(zip(NAMES, rng.normal(size=(3, N)), strict=True)), y=TARGETS)
    assert (
        "no better than equal" in cli.run("ensemble", path, "--labels", "y", "--fit-weights").stdout
    )


def test_columns_of_groups_and_of_sample_weights(cli):
    mass, clinic = RNG.random(N), np.arange(N) % 7
    labels = pd.DataFrame({"Id": range(N), "price": TARGETS, "mass": mass, "clinic": clinic})
    command = *regression()[0], "--sample-weight", "mass", "--groups", "clinic", "--metric", "rmse"
    labels[::-1].to_csv("y.csv", index=False)
    result = cli.json(*command, "--held-out", "--value-range", -99, 99)
    expected = ensemble.cross_validate(
        VALUES, TARGETS, loss="squared", metric="rmse", sample_weight=mass, groups=clinic
    )
    assert {key: result["cross_validation"][key] for key in expected.scores} == pytest.approx(
        expected.scores
    )
    assert result["ensemble_loss"] == pytest.approx(expected.scores["equal_weights"] ** 2)
    assert "certificate" not in result


@pytest.mark.parametrize(
    ("labels", "mark"),
    [(WORDS, ""), (WORDS, "?"), ([1, 2, 3], ""), ([1, 2, 3], "?"), ([1, 2, 3], "-1")],
)
@pytest.mark.filterwarnings("ignore:the vote is tied")
def test_abstentions(cli, labels, mark):
    labels, votes = (
        np.array(labels).astype(str),
        np.where(P.max(axis=2) > 0.8, P.argmax(axis=2), -1),
    )
    columns = dict(zip(NAMES, np.append(labels, mark)[votes], strict=True))
    command = "ensemble", table("p.csv", id=range(N), **columns, y=labels[Y]), "--labels", "y"
    new = table("new.csv", id=range(N), **columns)
    result = cli.json(
        *command, "--abstain", mark, "--apply", new, "-o", "out.csv", "--report", "r.html"
    )
    given = {"loss": "zero_one", "abstain": -1}
    assert result["member_loss"] == pytest.approx(ensemble.decompose(votes, Y, **given).member_loss)
    expected = np.append(labels, "")[ensemble.combine(votes, **given)].tolist()
    assert "" in expected
    assert [label for (label,) in written()[1].values()] == expected


def test_a_floor_makes_an_infinite_decomposition_finite_and_leaves_others_alone(cli):
    np.save("y.npy", Y)
    for p in (P, np.eye(3)[P.argmax(axis=2)]):
        np.save("p.npy", p)
        command = "ensemble", "p.npy", "--labels", "y.npy"
        floor = None if p is P else 0.01
        expected = ensemble.decompose(p, Y, loss="cross_entropy", floor=floor).member_loss
        assert cli.json(*command, "--floor", 0.01)["member_loss"] == pytest.approx(expected)
    assert "--floor 0.001" in cli.run(*command).stderr
