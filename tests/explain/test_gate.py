"""A gate must fail a model that goes silent or collapses, and pass one that only writes more."""

import json

import numpy as np
import pandas as pd
import pytest

import diversa as dv

WORDS = np.array([f"w{i}" for i in range(3000)])
ZIPF = 1 / np.arange(1, 3001) / (1 / np.arange(1, 3001)).sum()


def prose(rng, count, words):
    return [" ".join(row) for row in rng.choice(WORDS, (count, words), p=ZIPF)]


def answers(rng, prompts=12, each=6, words=8):
    texts = prose(rng, prompts * each, words)
    return pd.DataFrame(
        {"prompt": np.repeat([f"p{i}" for i in range(prompts)], each), "text": texts}
    )


def by_prompt(new, old, **options):
    return dv.compare({"new": new, "old": old}, groups="prompt", **options)


def save(frame, path):
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return path


def initials(texts):
    return np.array([[text.count(digit) + 0.1 for digit in "0123456789"] for text in texts])


@pytest.mark.parametrize(("suffix", "nothing"), [("jsonl", None), ("csv", " "), ("parquet", "")])
@pytest.mark.parametrize("silent", [36, 72])
def test_empty_answers_count_as_one_repeated_answer(rng, tmp_path, suffix, nothing, silent):
    new, old = answers(rng), answers(rng)
    spelled = new.copy()
    new.loc[: silent - 1, "text"], spelled.loc[: silent - 1, "text"] = nothing, "nothing"
    new, old = (save(x, tmp_path / f"{name}.{suffix}") for name, x in (("a", new), ("b", old)))
    result = by_prompt(dv.read(new), dv.read(old))
    assert result.verdict == "less diverse"
    assert result.scores["new"] == pytest.approx(by_prompt(spelled, dv.read(old)).scores["new"])
    assert result.texts["new"].empty_share == silent / 72
    assert f"{silent / 72:.1%} of new's texts are empty" in str(result)


@pytest.mark.parametrize(
    ("by", "silent"), [((), 72), (("--by", "prompt"), 72), (("--column", "text"), 30)]
)
def test_the_gate_fails_a_silent_model_and_never_scores_its_prompts(rng, tmp_path, cli, by, silent):
    new, old = answers(rng), answers(rng)
    new.loc[: silent - 1, "text"] = ""
    paths = (
        save(new, tmp_path / "new.jsonl"),
        save(old if by else old[["text"]], tmp_path / "old.jsonl"),
    )
    result = cli.run("compare", *paths, *by, "--fail-if-less", "--json")
    assert result.exit_code == 1
    texts = json.loads(result.stdout)["datasets"][0]["texts"]
    assert texts["empty_share"] == silent / 72
    assert "skipped" not in result.stderr


def test_empty_answers_count_in_lists_and_among_embeddings(rng, tmp_path):
    texts = prose(rng, 20, 8)
    listed = dv.compare({"new": [None, "", " ", np.nan] * 5, "old": texts})
    assert listed.scores["new"] == pytest.approx(1)
    frame = pd.DataFrame({"id": range(40), "text": texts + [""] * 20})
    data = dv.read(save(frame, tmp_path / "a.csv")).embed(initials)
    result = dv.compare({"new": data, "again": data}, qs=1)
    assert result.scores["new"] == pytest.approx(2 * dv.vendi(initials(texts)) ** 0.5)


def test_labels_that_leave_out_the_empty_answers_are_refused(rng, tmp_path):
    frame = answers(rng)
    frame.loc[3, "text"] = ""
    data = dv.read(save(frame, tmp_path / "a.csv"), column="text")
    with pytest.raises(dv.InputError, match="1 empty answer with no label"):
        dv.compare({"a": data, "b": data}, groups=dict.fromkeys("ab", data["prompt"]))


@pytest.mark.parametrize(
    ("layout", "share"),
    [
        (lambda texts: "\n\n".join(texts), 0),
        (lambda texts: "\n" + "\n".join(texts) + "\n\n\n", 0),
        (lambda texts: "\n".join(texts) + "\n" * 21, 0.5),
    ],
    ids=["double spacing", "strays", "silence"],
)
def test_blank_lines_are_answers_unless_they_are_spacing(rng, tmp_path, layout, share):
    texts = prose(rng, 20, 8)
    (tmp_path / "a.txt").write_text(layout(texts))
    assert dv.compare({"a": dv.read(tmp_path / "a.txt"), "b": texts}).texts["a"][0] == share


def test_failed_requests_and_empty_rows_are_no_answers(rng, tmp_path):
    frame = answers(rng).assign(error="")
    odd = pd.DataFrame({"prompt": ["p0", ""], "text": "", "error": ["timeout", ""]})
    data = dv.read(save(pd.concat([frame, odd]), tmp_path / "a.csv"))
    result = by_prompt(data, frame)
    assert (result.n_samples["new"], result.texts["new"].empty_share) == (72, 0)


def test_conversations_by_their_user_are_compared_by_the_assistant(rng, tmp_path):
    frame = answers(rng)
    frame.loc[:11, "text"] = ""
    turns = [
        [{"role": "user", "content": prompt}, {"role": "assistant", "content": text}]
        for prompt, text in frame.to_numpy()
    ]
    chats = dv.read(save(pd.DataFrame({"messages": turns}), tmp_path / "a.jsonl"))
    result = dv.compare({"new": chats, "old": chats}, groups="user")
    assert result.scores["new"] == pytest.approx(by_prompt(frame, frame).scores["new"])


@pytest.mark.parametrize(
    "longer",
    [
        lambda text, more: f"{text} {more}",
        lambda text, more: f"{text} I hope that this helps, and do ask if you want more.",
        lambda text, more: f"That is a fine question, and here is my answer: {text}",
    ],
    ids=["more words", "a stock ending", "a stock opening"],
)
def test_a_model_that_only_writes_more_scores_as_before(rng, longer):
    old = answers(rng)
    new = old.assign(text=list(map(longer, old["text"], prose(rng, 72, 200))))
    assert dv.vendi(new["text"]) < 0.9 * dv.vendi(old["text"])
    for result in (by_prompt(new, old), dv.compare({"new": new["text"], "old": old["text"]})):
        assert result.verdict == "not distinguishable"
        assert result.scores["new"] == pytest.approx(result.scores["old"])
        assert result.texts["new"].words > 15
        assert result.texts["new"].compared_words == result.texts["old"].words == 8
        assert "new's texts were cut" in str(result)


def test_texts_without_spaces_are_cut_by_their_characters(rng):
    texts = ["".join(map(chr, row)) for row in rng.integers(0x4E00, 0x4E80, (30, 60))]
    result = dv.compare({"long": texts, "short": [text[:10] for text in texts]})
    assert result.scores["long"] == pytest.approx(result.scores["short"])


def test_embedded_texts_are_cut_and_embedded_again(rng):
    old = answers(rng)
    new = old.assign(text=old["text"] + " " + prose(rng, 72, 50))
    result = by_prompt(*(dv.read(x, column="text").embed(initials) for x in (new, old)))
    assert result.scores["new"] == pytest.approx(result.scores["old"])


def test_a_model_is_given_whole_sentences(rng):
    old = answers(rng)
    new = old.assign(text=old["text"] + ' on "a." ' + prose(rng, 72, 9))
    result = by_prompt(*(dv.read(x, column="text").embed(initials) for x in (new, old)))
    assert result.texts["new"][1:] == (19, 10)


def test_a_short_stock_answer_does_not_cut_the_others_down_to_its_level(rng):
    old = answers(rng)
    old["text"] = "Sure, here it is: " + old["text"]
    for stock in ("Sorry.", "No to " + old["prompt"]):
        result = by_prompt(old.assign(text=stock), old)
        assert (result.verdict, result.texts["old"].compared_words) == ("less diverse", 12)


def test_copies_of_a_reference_are_judged_whole(rng):
    reference, short = prose(rng, 60, 80), prose(rng, 40, 5)
    result = dv.compare({"copier": reference[:40], "short": short}, reference=reference)
    assert result.texts["copier"].compared_words == 5
    assert result.copies["copier"].share == 1


@pytest.mark.parametrize(("each", "lost"), [(10, 1), (10, 5), (4, 5)])
def test_a_collapse_on_a_few_prompts_is_found(rng, each, lost):
    new, old = answers(rng, 100, each), answers(rng, 100, each)
    new.loc[: lost * each - 1, "text"] = new.groupby("prompt")["text"].transform("first")
    (contrast,) = by_prompt(new, old).contrasts
    assert contrast.high[1] > 1  # the mean does not show it
    assert contrast.verdict == "less diverse"
    assert contrast.collapsed.keys() == {"new"}
    assert sorted(contrast.collapsed["new"]) == [f"p{i}" for i in range(lost)]


def test_the_gate_fails_the_side_that_collapsed(rng, tmp_path, cli):
    sound, one, other = (answers(rng, 30, 8) for _ in range(3))
    one.loc[:15, "text"] = other.loc[224:, "text"] = "Sorry."
    a, b, c = (save(x, tmp_path / f"{i}.csv") for i, x in enumerate((one, other, sound)))
    for pair, status, verdict in [
        ((a, c), 1, "0.csv is less diverse"),
        ((c, a), 0, "2.csv is more diverse"),
        ((a, b), 1, "It depends on the group"),
    ]:
        result = cli.run("compare", *pair, "--by", "prompt", "--fail-if-less")
        assert result.exit_code == status
        assert verdict in result.stdout
        assert "0.csv collapsed in 2 groups" in result.stdout


def test_repeats_by_chance_are_no_collapse(rng):
    kinds, labels = np.eye(6), np.repeat(range(20), 5)

    def draw():
        return kinds[rng.choice(6, 100, p=[0.6, 0.2, 0.05, 0.05, 0.05, 0.05])]

    groups = {"a": labels, "b": labels}
    results = [dv.compare({"a": draw(), "b": draw()}, groups=groups, qs=2) for _ in range(30)]
    assert sum(bool(result.contrasts[0].collapsed) for result in results) <= 1


def test_one_order_is_printed_unless_more_are_asked_for(rng, tmp_path, cli):
    paths = [save(answers(rng), tmp_path / name) for name in ("a.csv", "b.csv")]

    def orders(*options):
        lines = cli.run("compare", *paths, "--by", "prompt", *options).stdout.splitlines()
        return [line.split()[1] for line in lines if line.startswith("a.csv") and " to " in line]

    assert orders() == ["1"]
    assert orders("-q", 2, "-q", "inf") == ["2", "inf"]


def test_a_failure_is_no_answer_where_the_first_records_have_no_key_for_it(rng, tmp_path):
    frame = answers(rng, 40)
    path = save(frame, tmp_path / "a.jsonl")
    with path.open("a") as file:
        file.write(json.dumps({"prompt": "p0", "text": "", "error": "timeout"}) + "\n")
    assert by_prompt(dv.read(path), frame).texts["new"].empty_share == 0
