"""Columns of images, as the datasets library stores them."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

import diversa as dv

datasets = pytest.importorskip("datasets")


def png(seed):
    pixels = np.random.default_rng(seed).integers(0, 255, (8, 8, 3), dtype="u1")
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for i in range(3):
            archive.writestr(f"in/{i}.png", png(i))
            (tmp_path / f"{i}.png").write_bytes(png(i))

    def stored(forms):
        cells = [
            {
                "bytes": {"bytes": png(i), "path": "gone.png"},
                "path": {"bytes": None, "path": str(tmp_path / f"{i}.png")},
                "zip": {"bytes": None, "path": f"zip://in/{i}.png::{tmp_path / 'all.zip'}"},
            }[form]
            for i, form in enumerate(forms.split())
        ]
        return datasets.Dataset.from_dict({"image": cells}).cast_column("image", datasets.Image())

    return stored


@pytest.mark.parametrize("column", [None, "image"])
@pytest.mark.parametrize("forms", ["bytes path zip", "path bytes path", "zip zip zip"])
def test_bytes_paths_and_archives_give_the_same_images(stored, forms, column):
    expected = dv.read(stored("bytes bytes bytes")).samples
    np.testing.assert_array_equal(dv.read(stored(forms), column=column).samples, expected)


def test_a_file_that_its_archive_lacks_is_a_bad_item(stored):
    with pytest.raises(dv.InputError, match="row 3 .* is damaged"):
        len(dv.read(stored("zip zip zip zip")))
