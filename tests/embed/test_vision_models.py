"""Tiny vision models with random weights, against the features that their own classes use."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from diversa.embed._images import VisionModel

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 1}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
TOWERS = {"vision_config": VISION, "text_config": SIZES}
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
PROCESSOR |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def classifiers_input(model, pixels):
    seen = []
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(pixels)
    return seen[0]


def projected(model, pixels):
    return model.visual_projection(model.vision_model(pixels).pooler_output)


def mean_of_patches(model, pixels):
    return model(pixels).last_hidden_state.mean(1)


def mean_of_positions(model, pixels):
    return model.base_model(pixels).last_hidden_state.mean((2, 3))


def class_token(model, pixels):
    return model.base_model(pixels).last_hidden_state[:, 0]


def pooled(model, pixels):
    return model(pixels).pooler_output


CVT = {"embed_dim": [8, 8, 8], "num_heads": [1, 1, 1], "depth": [3, 3, 3]}
TEXTNET = {"hidden_sizes": [8] * 5, "stem_out_channels": 8, "image_size": [32, 32]}
MODELS = [
    ("IJepaModel", VISION, mean_of_patches),
    ("IJepaForImageClassification", VISION, classifiers_input),
    ("CLIPModel", TOWERS, projected),
    ("CLIPVisionModelWithProjection", VISION | {"projection_dim": 8}, projected),
    ("CLIPVisionModel", VISION, pooled),
    ("CLIPForImageClassification", TOWERS, classifiers_input),
    ("SiglipForImageClassification", TOWERS, classifiers_input),
    ("SiglipVisionModel", VISION, pooled),
    ("SiglipVisionModel", VISION | {"vision_use_head": False}, mean_of_patches),
    ("ViTForImageClassification", VISION, classifiers_input),
    ("DeiTForImageClassificationWithTeacher", VISION, class_token),
    ("Dinov2ForImageClassification", VISION, classifiers_input),
    ("ViTMSNModel", VISION, class_token),
    ("TextNetForImageClassification", TEXTNET, mean_of_positions),
    ("CvtForImageClassification", CVT, classifiers_input),
]


@pytest.mark.parametrize(("name", "settings", "features"), MODELS, ids=[m[0] for m in MODELS])
def test_a_model_is_pooled_as_its_authors_do(tmp_path, rng, name, settings, features):
    kind = getattr(hf, name)
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    pictures = rng.integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    with torch.no_grad():
        expected = features(model, torch.tensor(pictures / 127.5 - 1).float().permute(0, 3, 1, 2))
    encoder = VisionModel(str(tmp_path), None, "cpu", 2)
    with torch.autocast("cpu"):  # the caller may be training
        rows = encoder.encode([encoder.prepare(Image.fromarray(picture)) for picture in pictures])
    np.testing.assert_allclose(rows, expected, atol=1e-4)
