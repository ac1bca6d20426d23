import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from diversa.embed import _images


@pytest.fixture
def pixels(rng):
    return rng.integers(256, size=(6, 32, 32, 3), dtype=np.uint8)


@pytest.fixture
def folder(tmp_path, pixels):
    for i, picture in enumerate(pixels):
        (place := tmp_path / "pictures" / ("cats" if i < 4 else "dogs/old")).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(picture).save(place / f"{i}.{['png', 'PNG', 'bmp', 'tif'][i % 4]}")
    for stray in (".DS_Store", "cats/._0.png", "cats/Thumbs.db", "notes.txt"):
        (tmp_path / "pictures" / stray).write_bytes(b"\0\1")
    (tmp_path / "pictures/dogs/loop").symlink_to(tmp_path / "pictures")
    return tmp_path / "pictures"


def test_a_folder_is_scored_by_pixels_with_its_subfolders_as_groups(cli, folder, pixels, oracle):
    result = cli.json("score", folder)
    assert (result["n_samples"], result["scores"][0]["vendi"]) == (6, pytest.approx(oracle(pixels)))
    groups = {group["label"]: group["vendi"] for group in result["by"][0]["groups"]}
    assert groups == pytest.approx({"cats": oracle(pixels[:4]), "dogs": oracle(pixels[4:])})
    shown = cli.run("score", folder)
    assert "colour and layout" in shown.stderr
    assert "notes.txt" in shown.stderr
    assert "dogs" in shown.stdout
    assert cli.score(*sorted(folder.glob("cats/[0-9]*"))) == (4, pytest.approx(groups["cats"]))


def test_one_picture_in_every_form_is_one_item(cli, tmp_path):
    levels = np.kron(
        np.array([[20, 200, 90], [255, 60, 140]], np.uint8), np.ones((40, 40), np.uint8)
    )
    grey = Image.fromarray(levels)
    hidden = np.dstack([levels * (levels < 255)] * 3 + [255 * (levels < 255)]).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    grey.save(tmp_path / "grey.png")
    grey.convert("RGB").quantize().save(tmp_path / "palette.gif")
    grey.convert("CMYK").save(tmp_path / "print.tiff")
    grey.resize((360, 240), Image.NEAREST).save(tmp_path / "large.JPG", quality=95)
    Image.fromarray(hidden).save(tmp_path / "clear.png")
    Image.fromarray(levels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    grey.rotate(90, expand=True).save(tmp_path / "turned.jpeg", exif=exif, quality=95)
    assert cli.score(tmp_path) == (7, pytest.approx(1, abs=2e-3))
    Image.new("RGB", (5, 5)).save(tmp_path / "black.png")
    assert cli.score(tmp_path)[1] > 1.4


def test_a_parquet_column(cli, tmp_path, pixels, oracle):
    def png(picture):
        Image.fromarray(picture).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    columns = {
        "img": [*map(png, pixels), None],
        "label": [0, 1] * 3 + [0],
        "caption": ["a big red dog"] * 7,
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    assert "row 6" in cli.error("score", path)
    for options in ([], ["--column", "img"], ["--by", "label"]):
        assert cli.score(path, "--skip-bad", *options) == (6, pytest.approx(oracle(pixels)))


@pytest.mark.parametrize("fault", ["cut", "empty", "huge", "text"])
def test_a_bad_image_is_named_or_counted(cli, folder, pixels, oracle, fault, monkeypatch):
    good = (folder / "cats/0.png").read_bytes()
    (bad := folder / "cats/00.png").write_bytes(
        {"cut": good[:900], "text": b"<html>"}.get(fault, b"")
    )
    if fault == "huge":
        monkeypatch.setattr(_images, "MOST_PIXELS", 5000)
        Image.new("L", (100, 100)).save(bad)
    message = cli.error("score", folder)
    assert "00.png" in message
    assert "--skip-bad" in message
    result = cli.json("score", folder, "--skip-bad")
    assert (result["skipped"]["bad"], result["scores"][0]["vendi"]) == (
        1,
        pytest.approx(oracle(pixels)),
    )


def test_dinov2_gives_its_own_pooled_output_at_any_batch_size(
    cli, folder, pixels, vision_model, oracle
):
    import torch
    from transformers import AutoModel

    mean, spread = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    crops = [np.array(Image.fromarray(p).resize((256, 256)))[16:-16, 16:-16] for p in pixels[:4]]
    inputs = torch.tensor((np.array(crops) / 255 - mean) / spread).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        expected = AutoModel.from_pretrained(vision_model)(inputs).pooler_output.numpy()
    result = cli.json("embed", folder / "cats", "-o", output := folder / "e.npz", "--batch-size", 3)
    np.testing.assert_allclose(np.load(output)["embeddings"], expected, atol=1e-3)
    assert (result["embedding"]["model"], len(result["embedding"]["revision"])) == (
        vision_model,
        40,
    )
    assert result["embedding"]["preprocessing"]["processor"]["crop_size"]["height"] == 224
    assert cli.score(folder / "cats", "--embeddings", output) == (
        4,
        pytest.approx(oracle(expected), rel=1e-4),
    )


def test_a_pooler_that_the_checkpoint_lacks_is_not_drawn_at_random(cli, folder, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "image_size": 32}
    ViTForImageClassification(ViTConfig(num_hidden_layers=1, **sizes)).save_pretrained(
        model := tmp_path / "m"
    )
    (model / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": 32}'
    )
    assert cli.score(folder, "--embed", model) == cli.score(folder, "--embed", model)


def test_values_by_position_are_refused_where_the_files_have_two_orders(cli, tmp_path):
    for name in ("2", "10"):
        Image.new("RGB", (4, 4), "red").save(tmp_path / f"{name}.png")
    (values := tmp_path / ".quality").write_text("0.5\n1.0\n")
    assert "10.png comes before 2.png" in cli.error("score", tmp_path, "--quality", values)
    listed = cli.json("score", tmp_path / "2.png", tmp_path / "10.png", "--quality", values)
    assert listed["scores"][0]["quality"]["vendi"] == pytest.approx(0.75)
