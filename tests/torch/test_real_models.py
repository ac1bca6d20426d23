"""Pooling in the libraries' own models, against the rows of each sample run by itself."""

import pytest
import torch
import transformers as hf
from packaging.version import Version
from torch import nn

import diversa as dv
from diversa.torch import Monitor

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
TEXTS = [torch.randint(3, 40, (n,), generator=torch.manual_seed(n)) for n in (5, 2, 4, 1, 3, 6)]
IDS = nn.utils.rnn.pad_sequence(TEXTS, batch_first=True, padding_value=1)
MASK = (IDS != 1).long()


def alone(model, layer, calls):
    """The layer's tokens in each call, which has one sample and no padding."""
    outputs = []

    def keep(module, inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        outputs.append(output.reshape(-1, output.shape[-1]))

    with model.get_submodule(layer).register_forward_hook(keep), torch.no_grad():
        for call in calls:
            model.eval()(**call)
    return outputs


@pytest.fixture
def check(oracle):
    def run(model, layer, batch, calls):
        tokens = alone(model, layer, calls)
        means = torch.stack([each.mean(0) for each in tokens])
        for pool, rows in ((None, means), ("tokens", torch.cat(tokens))):
            with Monitor(model, layer, pool=pool) as monitor:
                spectrum = monitor.measure([batch])[layer]
            assert spectrum.n_samples == len(rows)
            assert spectrum.vendi() == pytest.approx(oracle(rows), rel=1e-4)

    return run


def flattened():
    return hf.DataCollatorWithFlattening()([{"input_ids": text.tolist()} for text in TEXTS])


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=40, use_cache=False, **SIZES))


@pytest.mark.skipif(
    Version(hf.__version__) < Version("4.54"), reason="packed sequences attend to each other"
)
@pytest.mark.parametrize("layer", ["model.embed_tokens", "model.layers.0.mlp", "model.norm"])
def test_a_flattening_collators_sequences_are_the_samples(check, layer):
    check(llama(), layer, flattened(), [{"input_ids": text[None]} for text in TEXTS])


@pytest.mark.parametrize("layer", ["model.embed_tokens", "model.layers.0"])
def test_packed_sequences_without_positions_ask_for_a_pool(layer):
    numbers = torch.cat([torch.full_like(text, i) for i, text in enumerate(TEXTS)])
    batch = {"input_ids": torch.cat(TEXTS)[None], "seq_idx": numbers[None]}
    with Monitor(llama(), layer) as monitor:  # noqa: SIM117
        with pytest.raises(dv.InputError, match="packed end to end.*pool="):
            monitor.measure([batch])


def test_a_block_that_joins_the_batchs_tokens_is_pooled_by_sample(check):
    model = hf.OPTModel(hf.OPTConfig(vocab_size=40, ffn_dim=8, word_embed_proj_dim=8, **SIZES))
    batch, calls = (
        {"input_ids": IDS, "attention_mask": MASK},
        [{"input_ids": t[None]} for t in TEXTS],
    )
    check(model, "decoder.layers.0.fc1", batch, calls)


def bart():
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    return hf.BartForConditionalGeneration(
        hf.BartConfig(vocab_size=40, d_model=8, **sizes, **heads)
    )


def t5():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    tokens = {"pad_token_id": 1, "decoder_start_token_id": 1}
    return hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=40, **sizes, **tokens))


@pytest.mark.parametrize(
    ("make", "layer"),
    [
        (t5, "decoder.block.0"),
        (t5, "lm_head"),
        (bart, "model.decoder.layers.0"),
        (bart, "model.decoder.layers.0.encoder_attn"),
    ],
)
@pytest.mark.parametrize("name", ["labels", "decoder_input_ids"])
def test_a_decoders_padding_is_found_without_a_mask(check, make, layer, name):
    targets = IDS.flip(0).masked_fill(MASK.flip(0) == 0, -100 if name == "labels" else 1)
    calls = [{"input_ids": a[None], name: b[None]} for a, b in zip(TEXTS, TEXTS[::-1], strict=True)]
    check(make(), layer, {"input_ids": IDS, "attention_mask": MASK, name: targets}, calls)


def clip(side):
    vision = SIZES | {"image_size": side, "patch_size": 2}
    return hf.CLIPModel(hf.CLIPConfig(text_config=SIZES, vision_config=vision, projection_dim=4))


@pytest.mark.parametrize("tokens", [5, 6])  # as many as the image has, and not
def test_clips_text_mask_stays_off_its_images(check, tokens):
    model, images = clip(4), torch.randn(6, 3, 4, 4)
    texts = {"input_ids": IDS[:, :tokens], "attention_mask": MASK[:, :tokens]}
    calls = [
        {"input_ids": text[None, :tokens], "pixel_values": image[None]}
        for text, image in zip(TEXTS, images, strict=True)
    ]
    for tower in ("vision", "text"):
        check(model, f"{tower}_model.encoder.layers.0", texts | {"pixel_values": images}, calls)


def test_an_output_with_several_tensors_and_no_main_one_asks_for_a_pool():
    batch = {"input_ids": IDS, "pixel_values": torch.randn(6, 3, 4, 4)}
    with Monitor(clip(4), "") as monitor, pytest.raises(dv.InputError, match="image_embeds.*pool="):
        monitor.measure([batch])


def test_a_sentence_transformer_gives_its_embeddings(text_model, oracle):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(text_model, device="cpu")
    texts = ["A cat.", "Where is my new card? It has not come.", "Rain again", "Prices rose by 3%"]
    expected = oracle(model.encode(texts))
    tokenize = getattr(model, "preprocess", None) or model.tokenize
    with Monitor(model, ["", "0", "1"]) as monitor:
        spectra = monitor.measure([tokenize(texts)])
    assert [spectrum.vendi() for spectrum in spectra.values()] == pytest.approx(
        [expected] * 3, 1e-4
    )
