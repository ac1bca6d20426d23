"""``diversa ensemble`` with a metric or a budget, and on tables as people have them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from diversa import ensemble

RNG = np.random.default_rng(0)
N, NAMES, WORDS = 200, ["a", "b", "c"], np.array(["cat", "dog", "owl"])
Y = RNG.integers(0, 3, N)
P = softmax(1.5 * np.eye(3)[Y] + [[[1]], [[1.3]], [[3]]] * RNG.normal(size=(3, N, 3)), axis=2)
VOTES, GRADES = P.argmax(axis=2), Y + RNG.normal(size=(3, N)) / 2


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(path, members, **columns):
    pd.DataFrame(columns | dict(zip(NAMES, members, strict=False))).to_csv(path, index=False)
    return path


def command(members, y, **columns):
    return "ensemble", table("seen.csv", members, **columns, target=y), "--labels", "target"


def test_the_metric_gets_the_librarys_fit(cli):
    new = table("new.csv", GRADES[:, :9], id=range(9))
    result = cli.json(*command(GRADES, Y), "--metric", "mae", "--apply", new, "-o", "out.csv")
    combiner = ensemble.fit(GRADES, Y, metric="mae")
    assert result["choice"] == combiner.choice
    assert "rounding" in combiner.choice
    assert pd.read_csv("out.csv").target.tolist() == combiner.predict(GRADES[:, :9]).tolist()


@pytest.mark.parametrize(
    ("members", "y", "metric", "suffix"),
    [
        (GRADES, Y, "mae", "json"),
        (WORDS[VOTES], WORDS[Y], "f1_macro", "json"),
        (np.array(["007", "08", "9"])[VOTES], np.array(["007", "08", "9"])[Y], "accuracy", "json"),
        (P[:, :, 0], np.where(Y == 0, "yes", "no"), "f1_macro", "json"),
        *((VOTES, Y, "rmse", suffix) for suffix in ("json", "csv", "npy")),
    ],
)
def test_a_saved_fit_gives_later_what_it_would_give_now(cli, members, y, metric, suffix):
    classes = ("--classes", "no,yes") if "yes" in y.tolist() else ()
    fit = *command(members, y), "--metric", metric, *classes
    new = table("new.csv", members[:, :9], id=range(9))
    choice = cli.json(*fit, "--apply", new, "-o", "now.csv")["choice"]
    saved = cli.json(*fit, "-o", f"fit.{suffix}")
    cli.json("ensemble", new, "--weights", f"fit.{suffix}", "-o", "later.csv")
    if saved["choice"] == choice:
        assert Path("later.csv").read_text() == Path("now.csv").read_text()
    else:
        assert suffix != "json"
        assert pd.read_csv("later.csv").target.tolist() == pytest.approx(
            saved["weights"] @ members[:, :9]
        )


def test_one_row_at_a_time_gets_the_answers_of_the_whole_table(cli):
    gold = 1000 * np.arange(N)
    answers = np.char.mod("%d", gold + (VOTES != Y) * [[1], [2], [3]]).astype(object)
    odd = [
        ["70,000", "70,000", "1.5"],
        ["", "160 minutes", "160"],
        ["SKIP", "SKIP", "2.5"],
        [""] * 3,
    ]
    answers[:, :4] = np.transpose(odd)
    fit = *command(answers, gold), "--abstain", "SKIP", "--metric", "accuracy"
    cli.json(*fit, "-o", "fit.json")
    for row, expected in zip(odd, ["70,000", "160", "2.5", ""], strict=True):
        new = table("new.csv", [[cell] for cell in row], id=["q"])
        for given in ((*fit, "--apply", new), ("ensemble", new, "--weights", "fit.json")):
            cli.json(*given, "-o", "out.csv")
            found = pd.read_csv("out.csv", dtype=str, keep_default_na=False).target[0]
            assert found.replace(",", "") == expected.replace(",", "")


@pytest.mark.parametrize("labels", [WORDS, np.arange(3)])
def test_a_file_of_labels_may_have_just_some_of_the_ids(cli, labels):
    some = RNG.permutation(N)[:50]
    table("y.csv", [], id=some + 7, target=labels[Y[some]])
    given = "ensemble", table("p.csv", labels[VOTES], id=np.arange(N) + 7), "--labels", "y.csv"
    result = cli.json(*given, "--ties", "split")
    assert result["member_losses"] == pytest.approx(np.mean((VOTES != Y)[:, some], axis=1))
    assert "50 of the 200 rows have a label" in cli.run(*given).stderr


def test_a_saved_fit_is_judged_on_other_labels(cli):
    cli.json(*command(GRADES[:, :100], Y[:100]), "--metric", "mae", "-o", "fit.json")
    result = cli.json(*command(GRADES[:, 100:], Y[100:]), "--weights", "fit.json")
    predicted = ensemble.load("fit.json").predict(GRADES[:, 100:])
    assert (result["metric"], result["score"]) == (
        "mae",
        pytest.approx(np.abs(predicted - Y[100:]).mean()),
    )


@pytest.mark.parametrize("options", [[], ["--fit-weights"], ["--metric", "accuracy"]])
def test_a_label_that_the_fit_never_saw_is_refused(cli, options):
    new = table("new.csv", [["cat", "fox"]] * 3, id=[1, 2])
    error = cli.error(*command(WORDS[VOTES], WORDS[Y]), *options, "--apply", new, "-o", "out.csv")
    assert "'fox' at sample 1" in error
    assert not Path("out.csv").exists()


def test_answers_as_models_write_them(cli):
    Path("t.csv").write_bytes(
        b"id,gold,a,b,c\n"
        b'1,18,$18,18.0,18 eggs\n2,"70,000",70000,"$70,000",\n3,,4,5,4\n'
        b'4,7,left(\right)\rx,7,"1,4"\n5,2.5,2.50,No solution,' + b"so " * 5000 + b"\n"
    )
    result = cli.json("ensemble", "t.csv", "--labels", "gold", "--ties", "split")
    assert (result["n_samples"], result["coverage"]) == (4, [1, 1, 0.75])
    assert result["member_losses"] == pytest.approx([1 / 4, 1 / 4, 2 / 3])


@pytest.mark.parametrize("labels", [["$5.01", "$5.10", "$51"], ["401.9", "038.9", "250.01"]])
def test_labels_that_look_like_amounts(cli, labels):
    labels = np.array(labels)
    new = table("new.csv", [labels] * 3, id=[1, 2, 3])
    given = *command(labels[VOTES], labels[Y]), "--loss", "zero_one", "--ties", "split"
    result = cli.json(*given, "--apply", new, "-o", "out.csv")
    assert result["member_losses"] == pytest.approx(np.mean(VOTES != Y, axis=1))
    assert pd.read_csv("out.csv", dtype=str).target.tolist() == labels.tolist()


def test_targets_that_group_their_thousands_are_numbers(cli):
    prices = RNG.integers(100, 1300, N)
    result = cli.json(*command(prices + GRADES, [f"{price:,}" for price in prices]))
    assert result["ensemble_loss"] == pytest.approx(np.mean(GRADES.mean(axis=0) ** 2))


def test_whole_number_prices_are_averaged(cli):
    prices = RNG.integers(100, 900, N)
    guesses = prices + RNG.integers(-20, 20, (3, N))
    assert cli.json(*command(guesses, prices))["loss"] == "squared"
    assert "--loss squared" in cli.error("ensemble", table("new.csv", guesses), "-o", "out.csv")
    answers = np.where(VOTES == Y, prices, guesses)
    assert cli.json(*command(answers, prices), "--ties", "split")["loss"] == "zero_one"


def test_training_rows_are_neither_fitted_nor_judged(cli):
    is_training = np.arange(N) < 120
    memorizer = np.where(is_training, Y, Y + 5 * RNG.normal(size=N))
    given = command([memorizer, *GRADES[1:]], Y, split=np.where(is_training, "train", "valid"))
    result = cli.json(*given, "--fit-weights", "--loss", "squared")
    assert (result["n_samples"], result["weights"][0]) == (80, pytest.approx(0, abs=0.05))
    assert cli.json(*given, "--loss", "squared", "--exclude", "split")["n_samples"] == N
    assert "--exclude" in cli.error(*command(GRADES, Y, split="train"))


@pytest.mark.parametrize("more", [{}, {"row_id": range(N)}])
def test_an_id_that_repeats_is_a_group(cli, more):
    patients = np.arange(N) // 10
    given = command(GRADES, Y, **more, patient_id=[f"p{i:02}" for i in patients])
    expected = ensemble.cross_validate(GRADES, Y, loss="squared", groups=patients)
    assert cli.json(*given, "--fit-weights")["cross_validation"] == pytest.approx(expected.scores)


def test_log_loss_is_finite_where_scikit_learns_is(cli):
    p = np.eye(3, dtype="float32")[VOTES]
    np.save("p.npy", p), np.save("y.npy", Y)
    given = "ensemble", "p.npy", "--labels", "y.npy", "--metric", "log_loss"
    assert " inf" not in cli.run(*given).stdout
    score = cli.json(*given)["cross_validation"]["equal_weights"]
    assert score == pytest.approx(log_loss(Y, p.mean(axis=0)), rel=1e-5)


@pytest.mark.parametrize("costs", ["model,cost\nc,$1\nb,$1.00\na,$5\n", "a;b;c\n5;1;1\n"])
def test_costs_and_a_budget(cli, costs):
    Path("costs.csv").write_text(costs)
    given = *command(VOTES, Y), "--costs", "costs.csv"
    assert cli.json(*given, "--budget", 2)["weights"][0] == 0
    assert "The cheapest panel" in cli.run(*given, "--report", "page.html").stdout
    assert "The held-out accuracy is" in Path("page.html").read_text().split("<h1>")[1][:40]
    assert "Drop --fit-weights" in cli.error(*given, "--prune", 2)


@pytest.mark.parametrize("options", [["--metric", "mae", "--prune", 2], ["--weights", "fit.json"]])
def test_every_page_of_a_fit_leads_with_its_metric(cli, options):
    ensemble.fit(dict(zip(NAMES, GRADES, strict=True)), Y, metric="mae").save("fit.json")
    cli.json(*command(GRADES, Y), *options, "--report", "page.html")
    assert " mae is 0." in Path("page.html").read_text().split("h1>")[1]


def test_held_out_samples_certify_the_fit(cli):
    result = cli.json(*command(VOTES, Y), "--metric", "accuracy", "--held-out")
    assert result["certificate"]["bound"] == ensemble.fit(VOTES, Y, holdout=0.5).certificate.bound


@pytest.mark.parametrize(
    ("name", "labels", "shape", "votes"),
    [
        ("gsm8k/llm-answers.csv", "gold", (15, 1319), 2.4),
        ("math-answers.csv", "gold", (15, 721), 2.5),
        ("mmlu-pro-answers.csv", "answer", (29, 10_294), 2.6),
    ],
)
def test_real_tables_of_answers_open_as_they_are(cli, shared, name, labels, shape, votes):
    result = cli.json("ensemble", shared / name, "--labels", labels, "--ties", "split")
    assert (len(result["members"]), result["n_samples"]) == shape
    assert result["effective_votes"] == pytest.approx(votes, abs=0.05)
