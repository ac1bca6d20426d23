import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from diversa import ensemble

RNG = np.random.default_rng(0)
N, WORDS = 60, np.array(["average", "not good", "top"])
Y = RNG.integers(0, 3, N)
P = softmax(RNG.normal(size=(3, N, 3)) + 2 * np.eye(3)[Y], axis=2)
VOTES, IDS = P.argmax(axis=2), pd.Index([f"s{i}" for i in range(N)], name="id")
TABLE = pd.DataFrame(VOTES.T, columns=["a", "b", "c"])
TEXT = TABLE.map(lambda code: WORDS[code])
PAIRS = {"item_id": np.arange(N) // 6, "store_id": np.arange(N) % 6}
VALUES, TARGETS = P[:, :, 0] * 9, P[0, :, 1] * 9


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", Y)


def save(name, data, index=False, **options):
    if name.endswith(".npy"):
        np.save(name, data)
    elif name.endswith(".npz"):
        np.savez(name, **data)
    elif name.endswith(".jsonl"):
        data.to_json(name, orient="records", lines=True, double_precision=15)
    else:
        kind = {"xlsx": "excel"}.get(suffix := name.split(".")[-1], suffix)
        getattr(data, f"to_{kind}")(name, index=index, **options)
    return name


def each(suffix, make, **options):
    return [save(f"m{i}.{suffix}", make(i), **options) for i in range(3)]


def shuffled(frame, seed):
    return frame.set_axis(IDS).sample(frac=1, random_state=seed).reset_index()


def words():
    return save("y.csv", pd.DataFrame({"label": WORDS[Y]}))


def with_ids(labels):
    return save("y.csv", shuffled(pd.DataFrame({"label": labels, "fold": 1}), 9))


LABELS = {
    "stacked": lambda: ([save("p.npy", VOTES)], "y.npy"),
    "stacked words": lambda: ([save("p.npy", WORDS[VOTES])], words()),
    "an archive": lambda: ([save("p.npz", {**TABLE, "y": Y})], "y"),
    "a table": lambda: ([save("p.csv", TABLE, index=True)], "y.npy"),
    "a table of words": lambda: ([save("p.csv", TEXT)], words()),
    "words under an index": lambda: ([save("p.csv", TEXT, index=True)], words()),
    "words under numbers": lambda: ([save("p.csv", pd.DataFrame(WORDS[VOTES.T]))], words()),
    "no headers": lambda: (
        [save("p.csv", TEXT, header=False)],
        save("y.csv", pd.Series(WORDS[Y]), header=False),
    ),
    "labels beside": lambda: ([save("p.csv", TABLE.assign(fold=2, target=Y, note="hi"))], "target"),
    "labels beside, by file": lambda: ([save("p.xlsx", TEXT.assign(target=WORDS[Y]))], "p.xlsx"),
    "columns that are no members": lambda: (
        [save("p.parquet", TABLE.assign(cv_fold=1, y_true=Y, coarse_label=1, row=range(N)))],
        "y.npy",
    ),
    "members named label": lambda: ([save("p.csv", TABLE.add_suffix("_label"))], "y.npy"),
    "ids": lambda: ([save("p.jsonl", shuffled(TEXT, 1))], with_ids(WORDS[Y])),
    "a shuffled index on both": lambda: (
        [save("p.csv", TABLE.sample(frac=1, random_state=1), index=True)],
        save("y.csv", pd.Series(Y, name="y").sample(frac=1, random_state=2), index=True),
    ),
    "parquet in any order": lambda: (
        [
            save(
                "p.parquet",
                TABLE.set_axis(list("zyx"), axis=1).assign(target=Y, id=IDS),
                index=True,
            )
        ],
        "target",
    ),
    "ids of any name": lambda: (
        [save("p.csv", shuffled(TABLE, 1).rename(columns={"id": "patient"}))],
        save("y.csv", shuffled(pd.DataFrame({"sick": Y}), 2).rename(columns={"id": "patient"})),
    ),
    "numbered ids of any name": lambda: (
        [save("p.csv", TABLE.assign(SK_CURR=np.arange(N) * 7).sample(frac=1, random_state=1))],
        save("y.csv", pd.DataFrame({"SK_CURR": np.arange(N) * 7, "sick": Y})),
    ),
    "an index against ids": lambda: (
        [save("p.csv", shuffled(TABLE, 1).set_index("id").rename_axis(None), index=True)],
        with_ids(Y),
    ),
    "json with an index": lambda: (
        [shuffled(TABLE, 1).set_index("id").to_json("p.json", orient="split") or "p.json"],
        with_ids(Y),
    ),
    "two columns of ids": lambda: (
        [save("p.csv", TABLE.assign(**PAIRS).sample(frac=1, random_state=1))],
        save("y.csv", pd.DataFrame({**PAIRS, "target": Y})),
    ),
    "the truth under its own name": lambda: (
        [save("p.csv", TABLE.assign(Survived=Y, fold0=1))],
        save("y.csv", pd.DataFrame({"Survived": Y})),
    ),
    "the labels among the files": lambda: ([*each("npy", lambda i: VOTES[i]), "./y.npy"], "y.npy"),
    "labels with their confidence": lambda: (
        each("csv", lambda i: pd.DataFrame({"label": VOTES[i], "score": P[i].max(axis=1)})),
        "y.npy",
    ),
    "members named for their input": lambda: (
        [save("p.csv", TABLE.set_axis(["text", "image", "audio"], axis=1))],
        "y.npy",
    ),
    "R's write.table": lambda: (
        [
            save(
                "p.csv",
                TEXT.set_axis(IDS.rename(None)),
                True,
                sep=" ",
                quoting=1,
                index_label=False,
            )
        ],
        words(),
    ),
    "arrays": lambda: (each("npy", lambda i: VOTES[i]), "y.npy"),
    "submissions": lambda: (
        each("csv", lambda i: shuffled(pd.DataFrame({"label": VOTES[i]}), i)),
        with_ids(Y),
    ),
}
PROBABILITIES = {
    "stacked": lambda: ([save("p.npy", P)], "y.npy"),
    "arrays": lambda: (each("npy", lambda i: P[i]), "y.npy"),
    "archives with ids and classes": lambda: (
        each(
            "npz",
            lambda i: {
                "ids": np.array(IDS[::-1], str),
                "p": P[i, ::-1, ::-1],
                "classes": [2, 1, 0],
            },
        ),
        with_ids(Y),
    ),
    "a group of columns each": lambda: (
        [
            save(
                "p.csv",
                pd.DataFrame({f"net_{i}_{c}": P[i, :, c] for i in range(3) for c in (2, 0, 1)}),
            )
        ],
        "y.npy",
    ),
    "tidymodels": lambda: (
        each(
            "csv",
            lambda i: pd.DataFrame(P[i], columns=WORDS).add_prefix(".pred_").assign(confidence=0.5),
        ),
        words(),
    ),
    "numbered columns": lambda: (each("csv", lambda i: pd.DataFrame(P[i])), "y.npy"),
    "a list column each": lambda: (
        [save("p.parquet", pd.DataFrame({f"m{i}": list(P[i]) for i in range(3)}))],
        "y.npy",
    ),
    "classes by name, ids": lambda: (
        each(
            "csv",
            lambda i: shuffled(pd.DataFrame(P[i], columns=WORDS).iloc[:, np.roll(range(3), i)], i),
        ),
        with_ids(WORDS[Y]),
    ),
    "prefixed classes": lambda: (
        each(
            "csv",
            lambda i: pd.DataFrame(P[i]).add_prefix("prob_").iloc[:, ::-1].assign(pred=VOTES[i]),
            sep=";",
            decimal=",",
        ),
        "y.npy",
    ),
}


def arguments(make):
    files, labels = make()
    return "ensemble", *files, "--labels", labels


@pytest.mark.parametrize(
    ("make", "p", "loss"),
    [pytest.param(make, VOTES, "zero_one", id=name) for name, make in LABELS.items()]
    + [
        pytest.param(make, P, "cross_entropy", id=f"p {name}")
        for name, make in PROBABILITIES.items()
    ],
)
def test_every_layout_gives_the_librarys_decomposition(cli, make, p, loss):
    result, expected = cli.json(*arguments(make)), ensemble.decompose(p, Y, loss=loss).to_dict()
    assert result["n_samples"] == N
    for key, value in expected.items():
        assert result[key] == pytest.approx(value), key


def test_classes_can_be_named(cli):
    expected = pytest.approx(ensemble.decompose(P, Y, loss="cross_entropy").ensemble_loss)
    for command in (
        arguments(lambda: ([save("p.npy", P)], words())),
        arguments(
            lambda: (each("parquet", lambda i: pd.DataFrame(P[i]).rename(columns=str)), words())
        ),
        arguments(
            lambda: (
                each("csv", lambda i: pd.DataFrame(P[i], columns=WORDS).iloc[:, ::-1]),
                "y.npy",
            )
        ),
    ):
        assert "--classes" in cli.error(*command)
        assert cli.json(*command, "--classes", ",".join(WORDS))["ensemble_loss"] == expected


def test_one_column_of_probabilities(cli):
    p, y = P[:, :, 0], Y == 0
    expected = pytest.approx(ensemble.decompose(p, y, loss="cross_entropy").ensemble_loss)
    for make in (
        lambda: ([save("p.csv", pd.DataFrame(p.T).add_prefix("m").assign(y=y))], "y"),
        lambda: (each("csv", lambda i: pd.DataFrame({"p_0": 1 - p[i]})), save("t.npy", y)),
        lambda: (
            each("csv", lambda i: pd.DataFrame({"p_ham": p[i]})),
            save("t.npy", np.where(y, "ham", "spam")),
        ),
    ):
        assert cli.json(*arguments(make))["ensemble_loss"] == expected


def test_a_class_that_a_member_never_saw_gives_an_infinite_loss_and_its_name(cli):
    files = each("csv", lambda i: pd.DataFrame(P[i], columns=WORDS))
    save(files[1], pd.DataFrame({"top": [0.5] * N, "average": 0.5}))
    command = ("ensemble", *files, "--labels", words())
    assert cli.json(*command)["member_losses"][1] == "inf"
    result = cli.run(*command, "--fit-weights")
    assert "member 'm1'" in result.stderr
    assert "accuracy" in result.stdout
    assert "nan" not in result.stdout


def test_regression_with_one_output_and_with_two(cli):
    result = cli.json(
        *arguments(lambda: ([save("p.csv", pd.DataFrame(VALUES.T))], save("t.npy", TARGETS)))
    )
    assert result["ensemble_loss"] == pytest.approx(np.mean((VALUES.mean(axis=0) - TARGETS) ** 2))
    files = each("csv", lambda i: pd.DataFrame({"pred_y": VALUES[i], "pred_x": -VALUES[i]}))
    both = cli.json(
        "ensemble", *files, "--labels", save("t.csv", pd.DataFrame({"x": -TARGETS, "y": TARGETS}))
    )
    assert both["ensemble_loss"] == pytest.approx(result["ensemble_loss"])


def test_it_says_which_loss_and_lists_each_member(cli):
    result = cli.run(*arguments(LABELS["labels beside"]))
    assert "loss is taken to be zero_one" in result.stderr
    assert "fold (not a prediction)" in result.stderr
    d = ensemble.decompose(VOTES, Y, loss="zero_one")
    name, loss, change = result.stdout.splitlines()[-1].split()
    assert (name, float(loss)) == ("c", pytest.approx(d.member_losses[2], abs=1e-4))
    assert float(change) == pytest.approx(d.loss_without[2] - d.ensemble_loss, abs=1e-4)


def test_a_certificate_needs_held_out_samples(cli):
    command = arguments(LABELS["a table"])
    assert "certificate" not in cli.json(*command)
    assert "probability 95%" not in cli.run(*command).stdout
    assert "probability 95%" in cli.run(*command, "--held-out").stdout
    assert "holdout" in cli.json(*command, "--held-out")["certificate"]["bounds"]
    assert "holdout" not in cli.json(*command, "--held-out", "--prune", 2)["certificate"]["bounds"]
    mask = P[:, :, 0] > 0.05
    w = ensemble.fit_weights(VOTES, Y, loss="zero_one", mask=mask)
    expected = ensemble.certify(VOTES, Y, loss="zero_one", mask=mask, weights=w).bound
    for path in (
        save("m.npy", mask),
        save("m.csv", pd.DataFrame(mask.T, columns=list("abc")).iloc[:, ::-1]),
    ):
        result = cli.json(*command, "--mask", path, "--fit-weights")
        assert result["certificate"]["bound"] == pytest.approx(expected)
    unbounded = arguments(PROBABILITIES["stacked"])
    assert "--floor" in cli.run(*unbounded, "--held-out").stderr
    assert "certificate" in cli.json(*unbounded, "--held-out", "--floor", 0.01)


def test_what_would_make_a_certificate_too_good_is_pointed_out(cli):
    command = ("ensemble", save("p.csv", TABLE.assign(leak=Y)), "--labels", "y.npy", "--held-out")
    assert "equal to the labels on every sample: leak" in cli.run(*command).stderr
    save("p.csv", TABLE.assign(split=["train", "test"] * (N // 2)))
    assert "marked as train" in cli.error(*command)


def test_cross_validation_does_not_reward_fitting_noise(cli, rng):
    noise, zeros = rng.normal(size=(200, 20)), save("t.npy", np.zeros(20))
    command = ("ensemble", save("p.npy", noise + 0.0), "--labels", zeros, "--loss", "squared")
    result = cli.json(*command, "--fit-weights", "--prune", 3)
    losses = result["cross_validation"]
    assert losses["equal_weights"] == pytest.approx(result["ensemble_loss"])
    assert losses["best_member"] > min(result["member_losses"])
    assert losses["pruned"] > np.mean((result["weights"] @ noise) ** 2) * 2
    assert losses["fitted_weights"] > 1e-3  # 200 members fit any 20 samples exactly


def test_weights_are_saved_and_names_stay_text(cli):
    command = (
        *arguments(lambda: ([save("p.csv", TABLE.rename(columns={"a": "=a"}))], "y.npy")),
        "--prune",
        2,
    )
    expected = pytest.approx(ensemble.prune(VOTES, Y, 2, loss="zero_one"))
    for name in ("w.csv", "w.json", "w.npy"):
        assert cli.json(*command, "-o", name)["weights"] == expected
    assert np.load("w.npy") == expected
    assert pd.read_csv("w.csv").weight.to_numpy() == expected
    assert pd.read_csv("w.csv").member[0] == "'=a"
    with open("w.json") as file:
        assert list(json.load(file)) == ["=a", "b", "c"]
    assert "one of the inputs" in cli.error(*command, "-o", "p.csv")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ([save("p.npy", VOTES.T)], "y.npy"), "swapped"),
        (lambda: ([save("p.npy", P.swapaxes(0, 1))], "y.npy"), "swapped"),
        (lambda: (each("npy", lambda i: P[i] - i), "y.npy"), "member 'm1'"),
        (lambda: (each("npy", lambda i: VOTES[i][i:]), "y.npy"), "member 'm1' has length 59"),
        (lambda: ([save("p.npy", VALUES - 3)], save("t.npy", Y == 0)), "sigmoid"),
        (
            lambda: ([save("p.csv", TABLE.assign(b=[None, *P[0, 1:, 0]]))], "y.npy"),
            "line 2, column 'b'",
        ),
        (lambda: ([save("p.csv", TABLE.assign(b=["oops", *Y[1:]]))], "y.npy"), "holds 'oops'"),
        (lambda: ([save("p.csv", shuffled(TABLE, 1)[1:])], with_ids(Y)), "lacks 1 of the ids"),
        (lambda: (each("csv", lambda i: shuffled(TABLE[["a"]], i)), "y.npy"), "y.npy has no ids"),
        (
            lambda: (
                [save("p.csv", TABLE, index=True)],
                save("y.csv", pd.Series(Y).sample(frac=1, random_state=0), index=True),
            ),
            "by index or by position",
        ),
        (
            lambda: (each("csv", lambda i: TABLE[["a"]].assign(target=np.roll(Y, i))), "target"),
            "differs from the labels",
        ),
        (
            lambda: (
                [save("p.csv", TABLE.assign(id=IDS, y=Y).melt(["id", "y"], var_name="model"))],
                "y",
            ),
            "pivot",
        ),
        (lambda: ([save("p.csv", pd.DataFrame(VOTES), header=False)], "y.npy"), "a row per sample"),
        (lambda: ([save("p.csv", TABLE)], "nowhere"), "no file, and no column"),
        (lambda: ([save("p.csv", TABLE)], save("y.csv", TABLE)), "--label-column"),
    ],
)
def test_bad_input_names_its_cause(cli, make, message):
    assert message in cli.error(*arguments(make))


def test_the_thirty_published_models(cli, shared):
    folder = shared / "cifar10-predictions"
    result = cli.json("ensemble", folder / "predictions.csv", "--labels", folder / "labels.csv")
    assert (len(result["members"]), result["diversity"]) == (30, pytest.approx(0.039042))


def test_labels_spelled_two_ways_are_one_unless_they_are_listed(cli):
    table = pd.DataFrame({"a": ["cat", "dog"], "b": ["cat", "Dog"], "label": ["cat", "dog"]})
    command = ("ensemble", save("p.csv", table), "--labels", "label")
    assert cli.json(*command)["member_losses"] == [0, 0]
    assert cli.json(*command, "--classes", "cat,dog,Dog")["member_losses"] == [0, 0.5]
