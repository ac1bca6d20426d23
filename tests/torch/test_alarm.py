import warnings
from unittest import mock

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

import diversa as dv
from diversa.torch import Monitor


def run_of(*stages, **options):
    """The entry after each stage's rows have passed in training, with a record after each."""
    with Monitor(model := nn.Identity(), "", **options) as monitor, warnings.catch_warnings():
        warnings.simplefilter("ignore", dv.CollapseWarning)
        for step, batches in enumerate(stages, 1):
            for rows in batches:
                model(rows)
            monitor.record(step=step)
    return [record["layers"][""] for record in monitor.history]


def of_rank(rank, offset=0):
    basis = torch.linalg.qr(torch.randn(64, 64))[0][:rank]
    return torch.randn(256, rank) @ basis + offset


def test_a_collapse_before_the_first_record_is_caught_with_evidence_and_advice():
    with Monitor(model := nn.Identity(), "") as monitor:
        for rank in (64, 20, 2, 2):
            model(of_rank(rank))
        words = r"in epoch 1: .* from 5.* effective directions to (1\.9|2).*samples apart"
        with pytest.warns(dv.CollapseWarning, match=words):
            assert monitor.end_epoch()["layers"][""]["verdict"] == "collapsed"


def test_a_lesser_fall_is_a_collapse_only_if_it_lasts_and_the_rows_are_narrow():
    def verdicts(*stages):
        return [entry["verdict"] for entry in run_of([of_rank(64)], *([s] for s in stages))][1:]

    assert verdicts(of_rank(40), of_rank(9), of_rank(8)) == ["no sign", "unclear", "unclear"]
    assert verdicts(of_rank(8, 5), of_rank(10, 5)) == ["unclear", "unclear"]
    falling = verdicts(of_rank(8, 5), of_rank(7, 5), of_rank(8, 5), of_rank(50))
    assert falling == ["unclear", "collapsed", "collapsed", "no sign"]


def test_features_that_fade_or_die_are_a_collapse_though_the_score_stays():
    x = torch.randn(256, 64)
    assert [e["collapse"] for e in run_of([x], [x / 10], [x / 100])] == [None, None, "vanishing"]
    _, found = run_of([torch.randn(256, 20) @ x[:20]], [torch.where(torch.arange(64) < 6, x, 0)])
    assert (found["collapse"], found["curve"]) == ("dead", "recent.constant")


def test_rogue_features_are_no_collapse():
    x = torch.randn(256, 64)
    x[:, 0] = 300 + 10 * x[:, 0]
    (found,) = run_of([x])
    assert (found["running"]["vendi"] < 1.02, found["verdict"]) == (True, "no sign")
    x[:, 0] = 100 + 30 * torch.randn(256)
    x[:, 1:] /= 10
    assert "swamp" in run_of([torch.randn(256, 64)], [x])[1]["evidence"]


def test_without_a_baseline_it_does_not_say_that_all_is_well():
    (found,) = run_of([torch.randn(100, 64)])
    assert (found["verdict"], found["collapse"]) == ("unclear", None)
    assert "no baseline" in found["evidence"]


def test_a_resumed_run_is_judged_against_the_first_ones_baseline(tmp_path):
    run_of([of_rank(64), of_rank(12)], history=tmp_path / "h")
    with Monitor(model := nn.Identity(), "", history=tmp_path / "h") as monitor:
        model(of_rank(4))
        with pytest.warns(dv.CollapseWarning, match="at step 2,000"):
            monitor.record(step=2000)


X, Y = map(torch.tensor, load_digits(return_X_y=True))
X = X.float() / 16
TASKS = {
    "two logits": (2, Y % 2, functional.cross_entropy),
    "one logit": (1, (Y > 4).float()[:, None], functional.binary_cross_entropy_with_logits),
    "regression": (1, X[:, 20:21], functional.mse_loss),
    "small targets": (1, X[:, 20:21] / 50, functional.mse_loss),
}


def trained(task, *, decay=1e-3, between=(), head_outside=False):
    """The entries of a perceptron's last hidden layer."""
    torch.manual_seed(0)
    outputs, y, criterion = TASKS[task]
    body = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
    head = nn.Sequential(*between, nn.Linear(64, outputs))
    network = nn.ModuleDict({"head": head, "body": body})  # not in the order in which they run
    optimizer = torch.optim.Adam(network.parameters(), 5e-3, weight_decay=decay, fused=True)
    with Monitor(body if head_outside else network, body[3]) as monitor, warnings.catch_warnings():
        warnings.simplefilter("ignore", dv.CollapseWarning)
        for step, rows in enumerate(torch.randint(len(X), (240, 256)), 1):
            loss = criterion(head(body(X[rows])), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 40 == 0:
                monitor.record(step=step, loss=loss.item())
    return [next(iter(record["layers"].values())) for record in monitor.history]


@pytest.mark.parametrize("task", TASKS)
def test_narrowing_to_what_the_task_needs_is_no_collapse(task):
    entries = trained(task, decay=0 if task == "small targets" else 1e-3)
    first, last = entries[0]["baseline"]["recent"], entries[-1]["recent"]
    assert max(first[score] / last[score] for score in ("standardized", "spread")) > 1.5
    assert {entry["collapse"] for entry in entries} == {None}
    assert entries[-1]["task"]["outputs"] == TASKS[task][0]


@pytest.mark.parametrize("task", TASKS)
def test_a_narrow_task_can_still_collapse(task):
    last = trained(task, decay=1)[-1]
    assert last["verdict"] == "collapsed"
    assert "weight decay" in last["advice"]
    assert not any(word in last["advice"] for word in ("KL", "stop-gradient", "apart"))


@pytest.mark.parametrize("between", [[], [nn.Dropout(0.3)]])
def test_a_linear_head_outside_the_model_shows_in_the_gradient(between):
    entries = trained("two logits", decay=0.01, between=between, head_outside=True)
    assert entries[-1]["task"] == {"outputs": 64, "gradient_rank": 1}
    assert {entry["verdict"] for entry in entries} == {"no sign"}
    assert "for a task that needs at most 1" in entries[-1]["evidence"]


@pytest.mark.parametrize(("head", "rank"), [(nn.Linear(64, 5), 5), (nn.Linear(64, 40), None)])
def test_the_gradients_rank_is_known_only_if_a_batch_can_show_it(head, rank):
    with Monitor(model := nn.Linear(64, 64), "") as monitor:
        head(model(torch.randn(300, 64))).square().sum().backward()
        assert monitor.end_epoch()["layers"][""]["task"]["gradient_rank"] == rank


def test_a_teacher_without_gradients_is_no_head():
    model = nn.ModuleDict({"student": nn.Linear(8, 32), "teacher": nn.Linear(8, 1)})
    with Monitor(model, "student") as monitor:
        model.student(torch.randn(300, 8))
        with torch.no_grad():
            model.teacher(torch.randn(300, 8))
        assert monitor.end_epoch()["layers"]["student"]["task"]["outputs"] == 32
        assert not model.teacher._forward_hooks


def last_of(stages, **metrics):
    """The last entry of a run in which each stage has its rows, its metrics and a record."""
    with Monitor(model := nn.Identity(), "") as monitor, warnings.catch_warnings():
        warnings.simplefilter("ignore", dv.CollapseWarning)
        for i, rows in enumerate(stages):
            model(rows)
            record = monitor.end_epoch(**{name: values[i] for name, values in metrics.items()})
    return record["layers"][""]


@pytest.mark.parametrize(
    ("metrics", "named"),
    [
        ({"loss": [0.9, 0.2]}, set()),
        ({"loss": [-0.3, -1.0]}, {"stop-gradient"}),
        ({"loss": [90, 80], "kl_loss": [9, 0]}, {"KL"}),
        ({"loss": [0.9, 0.2], "weekly": [9, 0]}, set()),
    ],
)
def test_a_falling_loss_excuses_nothing_and_the_advice_fits_the_run(metrics, named):
    found = last_of([of_rank(64), of_rank(64) / 1000], **metrics)
    assert found["collapse"] == "vanishing"
    assert {word for word in ("KL", "stop-gradient", "leaky") if word in found["advice"]} == named


def test_a_sudden_change_is_a_collapse_if_the_loss_is_back_at_its_start():
    stages = [of_rank(30)] * 4 + [of_rank(30, 2)] * 2
    assert last_of(stages, loss=[0.7, 0.3, 0.2, 0.1, 0.1, 0.1])["collapse"] is None
    assert last_of([of_rank(30)] * 6, loss=[0.7, 0.3, 0.2, 0.1, 0.7, 0.7])["collapse"] is None
    found = last_of(stages, loss=[0.7, 0.3, 0.2, 0.1, 0.7, 0.7])
    assert "the loss is back from 0.1 to 0.7" in found["evidence"]
    assert last_of(stages + stages[-1:] * 6, loss=[0.7, 0.3, 0.2, 0.1] + [0.7] * 8)["collapse"]


def test_a_collapse_that_changes_its_kind_is_warned_of_once():
    x = torch.randn(256, 64)
    with (
        Monitor(model := nn.Identity(), "") as monitor,
        warnings.catch_warnings(record=True) as said,
    ):
        warnings.simplefilter("always")
        for rows in (x, x / 100, x * 0):
            model(rows)
            monitor.end_epoch()
    assert [r["layers"][""]["collapse"] for r in monitor.history] == [None, "vanishing", "dead"]
    assert len(said) == 1


def test_an_embedding_that_drifts_off_in_one_direction_is_a_collapse_though_its_spread_grows():
    assert last_of([of_rank(3), 4 * of_rank(1, 10)])["collapse"] == "alike"


def test_an_embedding_whose_rows_turn_parallel_is_a_collapse_though_it_keeps_some_directions():
    assert last_of([of_rank(10), of_rank(4, 10)])["collapse"] == "alike"
    assert last_of([of_rank(10, 10), of_rank(4, 10)])["collapse"] is None


def test_one_row_under_dropout_is_a_collapse():
    found = last_of([2 * of_rank(8), functional.dropout(torch.ones(256, 64), 0.1)])
    assert "one row plus noise" in found["evidence"]


@pytest.mark.parametrize("labels", [Y % 2, Y.float() + 0.5])
@pytest.mark.parametrize("is_kept", [True, False])
def test_a_probe_that_holds_overrules_the_scores(labels, is_kept):
    model = nn.Linear(65, 64, bias=False).requires_grad_(False)
    x = torch.cat([labels[:, None].float(), X], 1)
    loaders = [(x[:900], labels[:900])], [(x[900:], labels[900:])]
    with Monitor(model, "", probe=loaders) as monitor, warnings.catch_warnings():
        warnings.simplefilter("ignore", dv.CollapseWarning)
        model(x)
        monitor.end_epoch()
        model.weight *= torch.arange(65) == (0 if is_kept else 44)
        model(x)
        found = monitor.end_epoch()["layers"][""]
    assert found["recent"]["standardized"] < 1.1
    assert found["verdict"] == ("no sign" if is_kept else "collapsed")
    assert found["curve"].startswith("probe") == is_kept


def test_the_hook_is_left_out_of_cuda_graphs():
    with Monitor(model := nn.Identity(), "") as monitor:
        model(X[:10])
        with mock.patch.multiple(
            torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
        ):
            model(X)
        assert monitor.end_epoch()["layers"][""]["running"]["n_samples"] == 10
    if torch.__version__ >= "2.9":
        assert torch.Tag.cudagraph_unsafe in torch.ops.diversa.hand_over.default.tags
