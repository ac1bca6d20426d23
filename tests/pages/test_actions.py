import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import scale

import diversa as dv
from diversa.data.dataset._binding import bind
from diversa.explain._pooling import similarity_on_host
from diversa.explain._reference import Copies
from diversa.pages._actions import actions_for, fill
from diversa.pages._copying import copying
from diversa.pages._gaps import Side, gaps_between
from diversa.pages._overview import Subject, _spectrum_and_rarity, _thin, overview_of

FILE = "it's $HOME.csv"


def blobs(rng, sizes):
    """Rows around one axis for each kind, and their kinds."""
    kinds = np.repeat(range(len(sizes)), sizes)
    return np.eye(24)[kinds] + 0.1 * rng.normal(size=(len(kinds), 24)), kinds


def save(path, x, **columns):
    pd.DataFrame(x).add_prefix("d").assign(**columns).to_csv(path, index=False)


def commands_on(path):
    spans = re.findall(r"<code>(.*?)</code>", Path(path).read_text("utf-8"))
    return [re.sub("</?span>", "", span) for span in spans]


@pytest.fixture
def flawed(tmp_path, monkeypatch, rng):
    """Rows 0 and 1 come again, 1 with another label. The last row is junk, and kind 2 is small."""
    monkeypatch.chdir(tmp_path)
    x, kinds = blobs(rng, [30, 30, 8])
    save(FILE, np.vstack([x, x[:2], -np.eye(24)[-1]]), kind=[*kinds, 0, 1, 1])
    x, kinds = blobs(rng, [40, 40, 40, 40])
    save("new.csv", x, kind=kinds)


def test_each_step_has_its_count_and_a_command_that_does_it(cli, flawed):
    page = cli.json("report", FILE, "--by", "kind", "--threshold", 0.995, "-o", "page.html")
    drop, check, look, collect, *others = actions = page["actions"]
    assert [action["title"] for action in (drop, check, look, collect)] == [
        "Drop 1 near-duplicate",
        "Check the labels of 2 samples",
        "Look at 9 outliers",
        "Collect 23 samples for 1 small group",
    ]
    assert len(commands_on("page.html")) == len(actions)

    def run(action):
        return cli.json(*shlex.split(action["command"].replace("NEW", "new.csv"))[1:])

    assert len(pd.read_csv(run(drop)["output"])) == 70, "both labels of row 1 stay"
    assert run(check)["conflicts"] == [[1, 69]]
    assert run(look)["outliers"] == page["outliers"]
    assert (page["outliers"][0], sorted(page["outliers"][1:])) == (70, list(range(60, 68)))
    assert pd.read_csv(run(collect)["output"])["kind"][0] == 3
    assert run(others[-1])["saturation"]["sizes"] == page["saturation"]["sizes"]
    assert sum(page["clusters"]["shares"]) == pytest.approx(1)
    again = cli.json("report", FILE, "-o", "page.html")["actions"][0]
    assert again["command"].endswith("deduplicated-2.csv")


def test_a_reference_shows_the_kind_that_is_missing(cli, flawed):
    page = cli.json("report", FILE, "--by", "kind", "--reference", "new.csv", "-o", "page.html")
    assert any("that the data lacks" in action["title"] for action in page["actions"])
    html = Path("page.html").read_text("utf-8")
    lacking = html[html.index("<h2>What the data lacks") : html.index("<h2>What the reference")]
    lines = list(map(int, re.findall(r"<figcaption>line (\d+)", lacking)))
    assert lines
    assert min(lines) >= 122  # those of kind 3


def test_a_comparison_shows_what_each_side_has_and_who_copies(tmp_path):
    def texts(topic, start=0):
        return [f"{topic} {topic}s number{i}" for i in range(start, start + 60)]

    sets = {"A": texts("cat") + texts("oak"), "B": texts("cat", 60) + texts("bus", 60)}
    dv.report(sets, tmp_path / "page.html", reference=sets["B"])
    html = (tmp_path / "page.html").read_text("utf-8")
    only_b, only_a = re.findall(r"<h2>What [AB] lacks, and [AB] has.*?</section>", html, re.S)
    assert set(re.findall(r">(\w+) \w+ number", only_b)) == {"bus"}
    assert set(re.findall(r">(\w+) \w+ number", only_a)) == {"oak"}
    assert re.findall(r"Distrust the score of (\w+)", html) == ["B"]
    assert "that A lacks beside B" not in html, "sets that only differ need nothing of each other"


def test_samples_in_memory_get_calls_in_python(tmp_path, rng):
    samples = np.vstack([x := rng.normal(size=(10, 9)), x[:3]])
    dv.report(samples, tmp_path / "page.html", threshold=0.999)
    keep = eval(commands_on(tmp_path / "page.html")[0], {"dv": dv, "samples": samples})
    assert keep.tolist() == list(range(10))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda x: np.ones_like(x), {}),
        (lambda x: x, {"weights": [0, 1, 5] * 11}),
        (lambda x: sparse.csr_array(x), {}),
        (lambda x: np.corrcoef(x), {"kernel": "precomputed"}),
        (lambda x: list(range(33)), {"kernel": lambda a, b: float(a // 3 == b // 3)}),
        (lambda x: ["?", "!"] * 16, {}),
    ],
    ids=["identical", "weighted", "sparse", "precomputed", "function", "no words"],
)
def test_any_samples_get_a_page(make, options, rng):
    html = dv.report(make(rng.normal(size=(33, 4))), **options)._repr_html_()
    assert "Cluster 0:" in html
    assert not re.search(r"\bnan\b", html)


def test_unnamed_rows_with_a_large_mean_are_no_duplicates_and_raise_a_question(cli, tmp_path, rng):
    x, path = 50 + rng.normal(size=(60, 8)), tmp_path / "measurements.csv"
    save(path, x)
    assert cli.json("report", path, "-o", tmp_path / "page.html")["duplicates"] == []
    assert "share a large mean" in (tmp_path / "page.html").read_text("utf-8")
    assert "pass --kind measurements" in cli.run("score", path).stderr
    assert "share a large mean" not in cli.run("score", path, "--center").stderr
    with pytest.warns(UserWarning, match='share a large mean.*kind="measurements"'):
        dv.vendi(dv.read(path))
    assert dv.vendi(dv.read(path, kind="measurements")) == pytest.approx(dv.vendi(scale(x)))
    assert "none of them nearly repeats" in repr(dv.report(x))
    assert "59 of them nearly repeat" in repr(dv.report(x[[0] * 60]))


def test_nothing_is_collected_to_match_the_repeats_of_a_collapsed_set(cli, tmp_path, rng):
    varied = blobs(rng, [30] * 8)[0]
    save(tmp_path / "varied.csv", varied)
    save(tmp_path / "collapsed.csv", varied[[0, 30] * 120])
    names = [tmp_path / "collapsed.csv", tmp_path / "varied.csv"]
    for inputs in (names, names[::-1]):
        (step,) = cli.json("report", *inputs, "-o", tmp_path / "page.html")["actions"]
        assert "that collapsed.csv lacks" in step["title"]


def advice_on(samples, kernel=None, labels=None):
    """The steps by their first word, without drawing a page."""
    call = bind(samples, kernel)
    subject = Subject(call.data, kernel, None, labels, None, None)
    overview = overview_of(subject, similarity_on_host(call.kernel, call.values))
    return {step.title.split()[0]: step for step in actions_for(overview, subject, None, None)}


def test_one_answer_to_other_prompts_is_not_dropped(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prompts = [f"Is it true that {thing} can fly?" for thing in ("bats", "owls", "bees", "bees")]
    pd.DataFrame({"prompt": prompts, "answer": "Yes, it is so."}).to_csv("qa.csv", index=False)
    drop = advice_on(dv.read("qa.csv", column="answer"))["Drop"]
    assert drop.title == "Drop 1 near-duplicate"
    assert "Keep 2 near-duplicates" in drop.text
    assert cli.json(*shlex.split(drop.command)[1:])["keep"] == [0, 1, 2]
    assert not advice_on(["Yes, it is so."] * 3, labels=prompts[:3]), "prompts are no wrong labels"


def test_a_named_kernel_alone_drops_no_row():
    assert not advice_on(["man bites dog", "dog bites man"], dv.kernels.NGram(1))


@pytest.mark.parametrize(("spread", "is_advised"), [(0.02, False), (1, True)])
def test_a_rare_cluster_is_worth_collecting_unless_it_is_near_copies(rng, spread, is_advised):
    x = np.repeat(np.eye(200)[:3], [60, 60, 12], axis=0)
    x[120:] += spread * rng.normal(size=(12, 200)) / 14
    similarity = similarity_on_host(None, x)
    kinds = dv.clusters(x, 3)
    assert list(_thin(similarity, kinds, dv.rarity(x))) == [2] * is_advised


def test_the_copies_in_a_reference_are_not_worth_collecting():
    own, other = ([f"cat cats number{i + start}" for i in range(40)] for start in (0, 40))
    lacking, _ = gaps_between(Side("A", own), Side("B", other + ["page not found"] * 40), None)
    assert "mostly copies" in lacking.galleries[0].text
    assert fill(lacking, None) is None


def test_rows_that_are_only_a_little_near_the_reference_leave_the_score_trusted():
    sides = Side("A", ["red fox", "old oak"]), Side("B", ["blue whale", "tall fir"])

    def steps(share):
        copies = Copies(share=share, expected=0.37, excessive=True, checked=1000)
        return copying(SimpleNamespace(copies={"A": copies}), sides[:1], sides[1], None).actions

    assert not steps(0.44)
    assert steps(0.9)[0].title.startswith("Distrust the score of A")


def test_one_solution_gives_the_spectrum_and_the_rarities():
    texts = ["red fox", "red fox", "a red hen", "old oak"]
    spectrum, rarity, _ = _spectrum_and_rarity(similarity_on_host(None, texts))
    assert rarity == pytest.approx(dv.rarity(texts))
    assert [spectrum.vendi(q) for q in (0, 1)] == pytest.approx([3, dv.vendi(texts)])
