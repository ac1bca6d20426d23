import io
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import diversa as dv
from diversa.embed._encoder import BadItem
from diversa.kinds._images import IMAGES

MODES = {"avif": "RGB", "ppm": "RGB", "pgm": "L", "pbm": "1", "pnm": "L", "jp2": "RGB", "j2k": "L"}


@pytest.mark.parametrize(("suffix", "mode"), MODES.items())
def test_an_image_is_read_from_a_folder_and_from_a_column(tmp_path, rng, suffix, mode):
    if f".{suffix}" not in Image.registered_extensions():
        pytest.skip("this Pillow lacks the format")
    (tmp_path / "images").mkdir()
    paths = [tmp_path / f"images/{i}.{suffix}" for i in range(3)]
    for path in paths:  # without a zero byte among the pixels
        Image.fromarray(rng.integers(1, 256, (32, 32, 3), np.uint8)).convert(mode).save(path)
    pd.DataFrame({"image": [path.read_bytes() for path in paths]}).to_parquet(tmp_path / "a.pq")
    pixels = [np.asarray(Image.open(path).convert("RGB"), float).ravel() for path in paths]
    scores = [dv.vendi(dv.read(tmp_path / name)) for name in ("images", "a.pq")]
    assert scores == pytest.approx([dv.vendi(pixels)] * 2, rel=1e-5)


@pytest.mark.parametrize(
    "text",
    ["P1\t5\t7\nP2\t1\t0\n", "P1\n5\n7\n1\n", "P5 3 2 255\nP6 1 2 3\n", "BMI,age\n22.5,31\n"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_table_that_starts_like_an_image_is_none(text, encoding):
    assert not IMAGES.is_file(text.encode(encoding))


def test_postscript_is_handed_to_no_other_program(monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "Popen", lambda *command, **_: started.append(command))
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "EPS")
    with pytest.raises(BadItem, match="no image of a known format"):
        IMAGES.decoded(file.getvalue())
    assert not started
