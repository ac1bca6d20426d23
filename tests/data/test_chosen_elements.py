"""A record that gave several samples is written back with only those that were chosen."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import diversa as dv

A, B, C, D, E = "Owls hunt.", "Boil it now.", "Yes it is.", "Café is shut.", "Six faces."
FORMS = ["a.jsonl", "a.json", "wrapped.json", "a.parquet", "a.feather", "table", "polars"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def written(records, rows, form="a.jsonl", column="answers.*"):
    source, output = form, "out" + (Path(form).suffix or ".parquet")
    if form.endswith(".jsonl"):
        Path(form).write_text(lines(records))
    elif form.endswith(".json"):
        Path(form).write_text(json.dumps(records if form == "a.json" else {"data": records}))
    elif form == "polars":
        source = pytest.importorskip("polars").DataFrame(records)
    elif form == "table":
        source = pa.Table.from_pylist(records)
    else:
        write = pq.write_table if form.endswith(".parquet") else pa.feather.write_feather
        write(pa.Table.from_pylist(records), form)
    dv.read(source, column=column).take(rows).write(output)
    if output.endswith(".jsonl"):
        return list(map(json.loads, Path(output).read_text().splitlines()))
    if output.endswith(".json"):
        found = json.loads(Path(output).read_text())
        return found if form == "a.json" else found["data"]
    read = pq.read_table if output.endswith(".parquet") else pa.feather.read_table
    return read(output).to_pylist()


def reply(*texts):
    return {"choices": [{"message": {"role": "assistant", "content": text}} for text in texts]}


@pytest.mark.parametrize("form", FORMS)
def test_a_dropped_choice_is_gone(form):
    records = [reply(A), reply(B, C, D), reply(E)]
    assert written(records, [4, 3, 1], form, None) == [reply(E), reply(B, D)]


@pytest.mark.parametrize("form", FORMS)
def test_parallel_lists_are_cut_alike_and_others_are_kept(form):
    def record(answers, *numbers):
        return {"tags": ["x", "y"], "answers": answers, "judge": {"marks": list(numbers)}}

    records = [record([A, B], 1, 2), record([C, D, E], 3, 4, 5)]
    assert written(records, [1, 2, 4], form) == [record([B], 2), record([C, E], 3, 5)]


@pytest.mark.parametrize("form", FORMS)
def test_lists_of_lists_are_cut_at_each_level(form):
    records = [{"resps": [[A, B], [C, D]], "scores": [[1, 2], [3, 4]]}] * 2
    assert written(records, [1, 2, 3, 6], form, "resps.*.*") == [
        {"resps": [[B], [C, D]], "scores": [[2], [3, 4]]},
        {"resps": [[C]], "scores": [[3]]},
    ]


def test_a_dialogue_as_long_as_the_answers_is_kept():
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Well?"}]
    records = [{"prompt": turns, "answers": [A, B]}] * 2
    assert written(records, [1]) == [{"prompt": turns, "answers": [B]}]


@pytest.mark.parametrize("form", FORMS)
def test_a_list_that_may_be_parallel_is_refused(form):
    records = [{"options": ["p", "q"], "answers": [A, B]}] * 2
    with pytest.raises(dv.InputError, match="unclear whether options has an entry for each"):
        written(records, [1], form)
    assert set(os.listdir()) <= {form}
    assert written(records, [0, 1], form) == records[:1]


def test_a_record_with_all_its_samples_keeps_its_bytes():
    whole = f'{{"n":1.10,  "answers":["{A}","","{D}"]}}\r\n'
    Path("a.jsonl").write_bytes((whole + f'{{"n":2,"answers":["{B}","{D}"]}}\r\n').encode())
    dv.read("a.jsonl", column="answers.*").take([1, 0, 3]).write("out.jsonl")
    assert Path("out.jsonl").read_bytes().decode() == whole + f'{{"n": 2, "answers": ["{D}"]}}\r\n'


def test_one_reply_stays_one_object():
    Path("a.json").write_text(json.dumps(reply(A, B, C)))
    dv.read("a.json").take([2]).write("out.json")
    assert json.loads(Path("out.json").read_text()) == reply(C)


def test_vectors_in_a_list_are_cut_in_each_shard():
    def record(*numbers):
        return {"data": [{"embedding": [x, 0.5]} for x in numbers]}

    Path("a.jsonl").write_text(lines([record(1.5), record(2.5, 3.5)]))
    Path("b.jsonl").write_text(lines([record(4.5), record(5.5, 6.5)]))
    dv.read(["a.jsonl", "b.jsonl"], column="data.embedding").take([1, 5]).write("out.jsonl")
    assert Path("out.jsonl").read_text() == lines([record(2.5), record(6.5)])


def test_lists_that_are_stored_as_json_are_cut():
    datasets = pytest.importorskip("datasets")
    records = [{"outs": [{"gen": A, "p": 1}, {"gen": B, "q": "x"}]}] * 2
    for feature in datasets.List(datasets.Json()), datasets.Json():
        table = datasets.Dataset.from_list(records, datasets.Features({"outs": feature}))
        dv.read(table, column="outs.gen").take([1, 2, 3]).write("out.parquet")
        assert dv.read("out.parquet", column="outs.gen").samples == [B, A, B]
        assert pq.read_table("out.parquet").schema.types == table.data.schema.types


def test_a_list_of_fixed_size_is_refused():
    table = pa.table({"answers": pa.array([[A, B]], pa.list_(pa.string(), 2))})
    with pytest.raises(dv.InputError, match="'answers' cannot hold only the chosen samples"):
        dv.read(table, column="answers.*").take([0]).write("out.parquet")
    assert os.listdir() == []


def test_a_leak_among_choices_is_not_written(cli):
    Path("a.jsonl").write_text(lines([reply(A, B), reply(C, E)]))
    Path("test.txt").write_text(A + "\n")
    cli.run("dedup", "a.jsonl", "--against", "test.txt", "-o", "out.jsonl")
    assert Path("out.jsonl").read_text() == lines([reply(B), reply(C, E)])
