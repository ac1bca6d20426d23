import html
import json
import re
import warnings
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import diversa as dv
from diversa.plot._training import verdict_curve
from diversa.torch import Monitor

SAMPLE = Path(__file__).with_name("history-v1.jsonl")


def run(path, epochs):
    with Monitor(model := nn.Sequential(nn.Identity()), "0", history=path) as monitor:
        for options in epochs:
            model(torch.eye(3))
            monitor.end_epoch(**options)
    assert monitor.history == dv.read_history(path)
    return [record["epoch"] for record in monitor.history]


def test_the_saved_sample_opens_whole_and_resumes(tmp_path):
    lines = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    assert dv.read_history(SAMPLE) == lines
    assert lines[1]["layers"]["body"].keys() >= {"running", "exact", "probe"}
    (path := tmp_path / "h.jsonl").write_bytes(SAMPLE.read_bytes())
    assert run(path, [{}]) == [1, 2, 3]


def test_a_kill_at_any_byte_loses_no_whole_record(tmp_path):
    run(path := tmp_path / "new" / "h.jsonl", [{"a": 1}, {"é": 2}])
    whole = path.read_bytes()
    first = whole.index(b"\n")
    for size in [
        *range(40),
        *range(40, len(whole), 37),
        first,
        first + 1,
        first + 5,
        len(whole) - 1,
    ]:
        path.write_bytes(whole[:size])
        survivors = (size >= first) + (size >= len(whole) - 1)
        assert len(dv.read_history(path)) == survivors
        assert run(path, [{}]) == list(range(1, survivors + 2))
        assert all(json.loads(line) for line in path.read_text().splitlines())


def test_going_back_to_an_epoch_replaces_the_later_ones_but_keeps_their_lines(tmp_path):
    run(path := tmp_path / "h", [{}] * 4)
    assert run(path, [{"epoch": 2, "again": True}, {}]) == [1, 2, 3]
    assert dv.read_history(path)[1]["metrics"] == {"again": True}
    assert len(path.read_text().splitlines()) == 6


def test_a_history_saved_by_an_editor_reads_the_same(tmp_path):
    (path := tmp_path / "h").write_bytes(
        b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n\r\n")
    )
    assert dv.read_history(path) == dv.read_history(SAMPLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"my notes", "line 1 is not"),
        (b'{"epoch": 1, "loss": 0.3}\n', "line 1 is not"),
        (SAMPLE.read_bytes().replace(b"\n", b"\r"), "line 1 is not"),
        (b"\x80\x04\x95", "line 1 is not"),
        (b'{"format": "diversa.history", "ver\n{}', "line 1 is not"),
        (
            b'{"format": "diversa.history", "version": 2, "epoch": 1, "ends_epoch": false}\n',
            "line 1",
        ),
        (b'{"format": "diversa.history", "version": 3}\n', "Upgrade diversa"),
    ],
)
def test_another_file_is_refused_and_left_alone(tmp_path, content, message):
    (path := tmp_path / "h").write_bytes(content)
    with pytest.raises(dv.InputError, match=message):
        run(path, [])
    assert path.read_bytes() == content


def test_a_path_that_cannot_be_written_fails_before_training(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "h"):
        with pytest.raises(dv.InputError, match="cannot be"):
            run(path, [])


def test_the_frame_has_a_row_for_each_epoch_and_layer():
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Threshold(9, 1))
    with Monitor(model, ["0", "1"]) as monitor:
        assert monitor.to_frame().empty
        model(torch.eye(3) * 10)
        monitor.end_epoch(loss=0.5, layer="mine")
        model(torch.eye(3)[:2] * 10)
        monitor.measure([torch.eye(3) * 10])
        monitor.end_epoch(loss=float("inf"))
    frame = monitor.to_frame()
    assert frame[["epoch", "layer"]].values.tolist() == [[1, "0"], [1, "1"], [2, "0"], [2, "1"]]
    first = frame[frame["layer"] == "0"]
    assert first["running.vendi"].tolist() == pytest.approx([3, 2])
    assert first["exact.vendi"].tolist() == pytest.approx([float("nan"), 3], nan_ok=True)
    assert first["metrics.loss"].tolist() == [0.5, float("inf")]


def test_a_checkpoint_that_holds_the_history_loads_safely(tmp_path):
    model = torch.nn.Identity()
    with Monitor(model, "") as monitor:
        model(torch.eye(3))
        monitor.end_epoch()
    torch.save({"history": monitor.history}, tmp_path / "run.pt")
    assert torch.load(tmp_path / "run.pt", weights_only=True) == {"history": monitor.history}


def steps(path, plan):
    """A number is a record at that step, and None is the end of an epoch."""
    with Monitor(model := nn.Sequential(nn.Identity()), "0", history=path) as monitor:
        for step in plan:
            model(torch.eye(3))
            monitor.end_epoch() if step is None else monitor.record(step=step, loss=0.3)
    assert monitor.history == dv.read_history(path)
    return [(record["epoch"], record.get("step")) for record in monitor.history]


def test_records_at_steps_lie_within_epochs_and_a_resumed_run_replaces_the_later_ones(tmp_path):
    path, first = tmp_path / "h", [(1, 10), (1, 20), (1, None), (2, 30), (2, 40)]
    assert steps(path, [10, 20, None, 30, 40]) == first
    assert steps(path, [50, None]) == [*first, (2, 50), (2, None)]
    assert steps(path, [40]) == first
    assert steps(path, [15, None, 25]) == [(1, 10), (1, 15), (1, None), (2, 25)]
    with pytest.warns(UserWarning, match="step went back from 30 to 12"):
        assert steps(path, [30, 12]) == [(1, 10), (1, 12)]


def test_a_history_of_version_1_goes_on_by_steps(tmp_path):
    (path := tmp_path / "h").write_bytes(SAMPLE.read_bytes())
    assert steps(path, [100, None]) == [(1, None), (2, None), (3, 100), (3, None)]
    assert dv.read_history(path)[:2] == dv.read_history(SAMPLE)


def test_a_record_scores_the_rows_since_the_last_and_an_epoch_may_end_right_after_it():
    with Monitor(model := nn.Identity(), "") as monitor:
        monitor.record(step=0)
        for step, size in ((1, 5), (2, 3)):
            model(torch.eye(5)[:size])
            record = monitor.record(step=step)
            assert record["layers"][""]["running"]["vendi"] == pytest.approx(size)
        last = monitor.end_epoch(step=2)
        with pytest.raises(dv.InputError, match="step"):
            monitor.record(step=2.5)
    assert (last["step"], last["metrics"], last["layers"]) == (2, {"step": 2}, record["layers"])
    assert monitor.to_frame()["step"].tolist() == [0, 1, 2, 2]


def test_the_saved_sample_of_version_2_opens_whole_and_resumes(tmp_path):
    sample = SAMPLE.with_name("history-v2.jsonl")
    assert dv.read_history(sample) == [json.loads(line) for line in sample.read_text().splitlines()]
    (path := tmp_path / "h").write_bytes(sample.read_bytes())
    assert steps(path, [40]) == [(1, 10), (1, None), (2, 30), (2, 40)]


def test_a_page_gives_the_evidence_and_never_an_unfounded_all_clear(tmp_path):
    def page(history):
        dv.report(history, tmp_path / "page.html")
        return (tmp_path / "page.html").read_text()

    assert "may or may not have collapsed" in page(SAMPLE)
    records = dv.read_history(SAMPLE.with_name("history-v2.jsonl"))
    assert "shows no sign of collapse" in page(records[:1])
    text = page(records)
    for words in ("collapsed at step 30, and has not recovered", "effective directions", "By step"):
        assert words in text


def test_a_page_opens_with_the_verdicts_curve_from_its_baseline_beside_the_users_metrics(tmp_path):
    x = torch.randn(256, 16)
    with Monitor(model := nn.Identity(), "") as monitor, warnings.catch_warnings():
        warnings.simplefilter("ignore", dv.CollapseWarning)
        for step, scale in ((10, 1), (20, 0.5), (30, 0.001)):
            model(x * scale)
            monitor.record(step=step, f1=0.5, loss=1 / step, val_loss=2 / step)
    dv.report(monitor, tmp_path / "page.html")
    plots = re.findall(
        r'<svg .*?aria-label="(.*?)".*?</svg>', (tmp_path / "page.html").read_text(), re.S
    )
    assert [html.unescape(label) for label in plots] == [
        "Features' standard deviation",
        "loss, val_loss",
        "f1",
    ]
    verdict_curve(ax := Figure().add_subplot(), monitor.history, "", ("recent", "spread"), "")
    drawn = {line.get_label(): line.get_xydata() for line in ax.lines}
    assert drawn["baseline"].tolist() == [[0, pytest.approx(float(x.std()), rel=0.01)]]
    assert drawn["alarm"][0, 0] == 30
