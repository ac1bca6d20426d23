import copy
import io

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import diversa as dv
from diversa.torch import FineClassLoss


def rings(n=600):
    """Two rings side by side. Points of different rings are often nearer than those of one."""
    angles, ring = torch.rand(n) * 2 * torch.pi, torch.arange(n) % 2
    x = torch.stack([angles.cos(), angles.sin(), 0.3 * ring], 1)
    return x + 0.01 * torch.randn(n, 3), ring


def test_samples_that_a_chain_of_neighbours_joins_belong_together():
    x, ring = rings()
    keep = FineClassLoss([x])
    by_ring = torch.cat([x[:, :2], 2.0 * ring[:, None]], 1)
    assert keep(by_ring, x) < keep(x[:, :2], x) < keep(torch.randn(600, 3), x)


def test_with_labels_neighbours_are_of_one_coarse_class():
    x, labels = torch.randn(400, 6), torch.arange(400) % 2
    keep, apart = FineClassLoss([(x, labels)]), torch.cat([x, 4.0 * labels[:, None]], 1)
    assert keep(apart, x, labels) < keep(x, x, labels)
    assert keep(apart, x) > keep(x, x)


@pytest.mark.parametrize("as_given", [lambda ids: ids, lambda ids: {"input_ids": ids}])
def test_texts_are_alike_by_their_tokens_in_any_order_and_with_any_padding(as_given):
    topics = torch.arange(300) % 10
    ids = functional.pad(1 + 10 * topics[:, None] + torch.randint(10, (300, 6)), (0, 2))
    keep, by_topic = FineClassLoss([as_given(ids)]), torch.eye(10)[topics]
    loss = keep(by_topic, as_given(ids))
    assert loss < keep(torch.eye(10)[topics // 2], as_given(ids))
    assert keep(by_topic, as_given(functional.pad(ids.flip(1), (0, 5)))) == loss


def test_the_units_of_the_inputs_do_not_matter():
    images, z = torch.rand(100, 3, 40, 40), torch.randn(100, 8)
    losses = [float(FineClassLoss([x])(z, x)) for x in (images, images * 255, images * 4 - 2)]
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-2)


def test_it_leaves_the_random_state_and_the_inputs_as_they_were():
    x, labels = rings()
    loader, before = DataLoader(TensorDataset(x, labels), 64, shuffle=True), x.clone()
    state = torch.get_rng_state()
    FineClassLoss(loader)(x, x, labels)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(x, before)


@pytest.mark.parametrize("rows", [torch.zeros(9, 4), torch.ones(9, 4), torch.randn(1, 4)])
def test_a_collapsed_or_single_row_has_finite_gradients(rows):
    x = rings()[0]
    rows = rows.clone().requires_grad_()
    FineClassLoss([x])(rows, x[: len(rows)]).backward()
    assert rows.grad.isfinite().all()


def test_it_works_in_half_precision_and_after_saving():
    x, layer = rings()[0], nn.Linear(3, 8)
    keep = FineClassLoss([x])
    expected = keep(layer(x), x).item()
    with torch.autocast("cpu"):
        assert FineClassLoss([x])(layer(x), x).item() == pytest.approx(expected, rel=0.02)
    halved = copy.deepcopy(keep).bfloat16()
    assert halved(layer(x).bfloat16(), x.bfloat16()).item() == pytest.approx(expected, rel=0.1)
    torch.save(keep, file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, weights_only=False)(layer(x), x).item() == expected


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (torch.ones(100, 3), "Pass a DataLoader"),
        ([torch.eye(10)], "gave 10 samples"),
        ([torch.ones(100, 3)], "all alike"),
        ([torch.full((100, 3), torch.nan)], "NaN or infinity"),
        ([torch.eye(50), torch.eye(60)], "50 features, and then 60"),
        ([{"audio": torch.eye(100), "rate": torch.ones(100)}], "inputs is a dict"),
    ],
)
def test_bad_loaders_are_named(loader, message):
    with pytest.raises(dv.InputError, match=message):
        FineClassLoss(loader)


def test_a_batch_that_does_not_fit_is_named():
    x, labels = rings()
    keep = FineClassLoss([x])
    with pytest.raises(dv.InputError, match="600 samples of 3 features, but embeddings has 10"):
        keep(x[:10], x)
    with pytest.raises(dv.InputError, match="a label for each of the batch's 600"):
        keep(x, x, labels[:10])
