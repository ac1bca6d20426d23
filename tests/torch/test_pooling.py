import pytest
import torch
from torch import nn

import diversa as dv
from diversa.torch import Monitor


@pytest.fixture
def check(oracle):
    def run(model, layer, inputs, expected, **options):
        """Both the running and the exact score are those of the expected rows."""
        with Monitor(model, layer, unpack=lambda batch: (batch, None), **options) as monitor:
            model.train()(*inputs)
            monitor.measure([inputs if len(inputs) > 1 else inputs[0]])
            found = monitor.end_epoch()["layers"][layer]
        for source in ("running", "exact"):
            assert (found[source]["n_samples"], found["width"]) == expected.shape
            assert found[source]["vendi"] == pytest.approx(oracle(expected.detach()), rel=1e-4)
        return found["pooling"]

    return run


def masked_mean(tokens, real):
    return torch.stack([row[keep].mean(0) for row, keep in zip(tokens, real, strict=True)])


REAL = torch.arange(6) < torch.tensor([6, 2, 4, 1, 3, 5, 2])[:, None]


@pytest.mark.parametrize(("kind", "axes"), [(nn.Conv1d, 1), (nn.Conv2d, 2), (nn.Conv3d, 3)])
def test_maps_are_averaged_over_positions_even_when_as_wide_as_the_channels(check, kind, axes):
    model, x = nn.Sequential(kind(3, 4, 1, bias=False), nn.Tanh()), torch.randn(9, 3, *[4] * axes)
    assert check(model, "1", (x,), model(x).flatten(2).mean(2)).startswith("mean over ax")


def test_features_that_come_last_stay_last(check):
    model, x = nn.Sequential(nn.Linear(3, 4, bias=False), nn.Tanh()), torch.randn(9, 4, 4, 3)
    assert check(model, "1", (x,), model(x).mean((1, 2))) == "mean over axes 1, 2"


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("layer", ["", "layers.0"])
def test_padding_is_left_out_of_a_transformers_tokens(check, batch_first, layer):
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=batch_first)
    model = nn.TransformerEncoder(block, 1, enable_nested_tensor=batch_first)
    flip = (lambda x: x) if batch_first else (lambda x: x.transpose(0, 1))
    inputs = flip(torch.randn(7, 6, 8)), None, ~REAL
    assert "without padding" in check(model, layer, inputs, masked_mean(flip(model(*inputs)), REAL))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 5)

    def forward(self, ids, mask):
        return self.embed(ids)


@pytest.mark.parametrize("real", [REAL, REAL.flip(1), REAL[1:6]])
@pytest.mark.parametrize("form", [torch.Tensor.long, torch.Tensor.logical_not])
def test_a_mask_of_either_convention_is_read(check, real, form):
    model, ids = Tokens(), torch.randint(50, real.shape)
    check(model, "embed", (ids, form(real)), masked_mean(model.embed(ids), real))


@pytest.mark.parametrize("mask", [torch.ones(6, 6).tril(), torch.eye(6), torch.ones(3, 3)])
def test_a_mask_that_is_not_padding_hides_nothing(check, mask):
    model, ids = Tokens(), torch.randint(50, (6, 6))
    check(model, "embed", (ids, mask), model.embed(ids).mean(1))


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_recurrent_layers_tuple_gives_its_outputs(check, batch_first):
    model, x = nn.LSTM(3, 5, bias=False, batch_first=batch_first), torch.randn(7, 6, 3)
    check(model, "", (x,), model(x)[0].mean(int(batch_first)))


def test_a_packed_sequence_brings_its_own_lengths(check):
    model, x = nn.GRU(3, 5, bias=False, batch_first=True), torch.randn(7, 6, 3)
    packed = nn.utils.rnn.pack_padded_sequence(x, REAL.sum(1), True, enforce_sorted=False)
    check(model, "", (packed,), masked_mean(model(x)[0], REAL))


def test_the_users_pooling_gets_the_output_and_the_real_tokens(check):
    model, ids = Tokens(), torch.randint(50, (7, 6))
    pool = {"embed": lambda output, mask: output[mask]}
    assert check(model, "embed", (ids, ~REAL), model.embed(ids)[REAL], pool=pool) == "custom"


def test_an_encoder_and_a_decoder_each_get_their_own_mask(oracle):
    from transformers import T5Config, T5ForConditionalGeneration, T5Model

    model = T5Model(T5Config(vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2))
    ids, model.config.decoder_start_token_id = torch.randint(50, (7, 6)), 0
    batch = {"input_ids": ids, "attention_mask": REAL.long(), "decoder_input_ids": ids}
    with Monitor(model, ["encoder", "decoder"]) as monitor:
        spectra = monitor.measure([batch])
    with torch.no_grad():
        output = model.eval()(**batch)
    whole = T5ForConditionalGeneration(model.config).eval()
    with Monitor(whole, "decoder") as monitor, torch.no_grad():
        decoded = whole(
            ids, labels=ids.flip(1).contiguous(), output_hidden_states=True
        ).decoder_hidden_states
        spectrum = monitor.measure([{"input_ids": ids, "labels": ids.flip(1).contiguous()}])[
            "decoder"
        ]
    assert spectrum.vendi() == pytest.approx(oracle(decoded[-1].mean(1)), rel=1e-4)
    encoded = masked_mean(output.encoder_last_hidden_state, REAL)
    assert spectra["encoder"].vendi() == pytest.approx(oracle(encoded), rel=1e-4)
    assert spectra["decoder"].vendi() == pytest.approx(oracle(output[0].mean(1)), rel=1e-4)


def test_a_layer_that_is_used_twice_is_refused():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Linear(3, 4), relu, nn.Linear(4, 5), relu)
    with Monitor(model, "1") as monitor:
        with pytest.raises(dv.InputError, match="ran 2 times"):
            monitor.measure([torch.ones(2, 3)])
        with pytest.raises(dv.InputError, match="4 features, and then 5"):
            model(torch.ones(2, 3))


class Custom(nn.Module):
    def __init__(self, run, **modules):
        super().__init__()
        self.run = run
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.run(self, x)


def test_an_activation_declared_before_its_convolution_has_its_channels(check):
    model = Custom(
        lambda m, x: m.act(m.conv(x)), act=nn.Tanh(), conv=nn.Conv1d(2, 8, 3, bias=False)
    )
    x = torch.randn(30, 2, 50)
    check(model, "act", (x,), model(x).mean(2))


def test_a_length_that_equals_some_width_by_chance_changes_nothing(check):
    model, ids = (
        nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 32), nn.GLU()),
        torch.randint(50, (9, 8)),
    )
    check(model, "2", (ids,), model(ids).mean(1))


def test_a_norm_after_a_sequence_first_transformer_is_sequence_first(check):
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 8, dropout=0), nn.LayerNorm(8))
    x = torch.randn(5, 20, 8)
    check(model, "1", (x,), model(x).mean(0))


def attend(model, x):
    return model.attention(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1)


@pytest.mark.parametrize(
    ("run", "modules", "shape", "axes"),
    [
        (attend, {"attention": nn.MultiheadAttention(8, 2)}, (20, 5, 8), 1),
        (lambda m, x: m.conv(x).transpose(1, 2), {"conv": nn.Conv1d(2, 6, 1)}, (20, 2, 6), 1),
        (
            lambda m, x: m.mix(x).permute(0, 3, 1, 2),
            {"mix": nn.Linear(2, 4)},
            (20, 4, 4, 2),
            (2, 3),
        ),
    ],
)
def test_axes_that_can_be_read_two_ways_are_called_a_guess(check, run, modules, shape, axes):
    model, x = Custom(run, **modules), torch.randn(shape)
    with pytest.warns(UserWarning, match="can be read in two ways"):
        assert "a guess" in check(model, "", (x,), model(x).mean(axes))


def test_numbers_in_a_mask_mark_real_tokens_even_if_every_row_is_padded_first(check):
    model, ids, real = Tokens(), torch.randint(50, (5, 6)), REAL[1:6].flip(1)
    check(model, "embed", (ids, real.long()), masked_mean(model.embed(ids), real))


def test_calls_without_a_batch_axis_are_single_samples(oracle):
    model, x = nn.Sequential(nn.Linear(3, 5), nn.Tanh()), torch.randn(20, 3)
    with Monitor(model, "1") as monitor:
        rows = torch.stack([model(row) for row in x]).detach()
        torch.func.vmap(model)(x)  # passed over
        running = monitor.end_epoch()["layers"]["1"]["running"]
    assert (running["vendi"], running["n_samples"]) == (pytest.approx(oracle(rows), rel=1e-5), 20)


def test_a_layer_after_a_transpose_follows_the_features_and_says_that_it_guesses(check):
    modules = {"conv": nn.Conv1d(2, 6, 1, bias=False), "act": nn.Tanh()}
    model = Custom(lambda m, x: m.act(m.conv(x).transpose(1, 2)), **modules)
    x = torch.randn(20, 2, 9)
    with pytest.warns(UserWarning, match="can be read in two ways"):
        check(model, "act", (x,), model(x).mean(1))
