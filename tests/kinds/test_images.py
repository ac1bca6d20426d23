import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_image

import diversa as dv


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def dataset(*files):
    return dv.read(pa.table({"image": [{"bytes": file, "path": None} for file in files]}))


def invoice(total):
    page = Image.new("RGB", (850, 1100), "white")
    for line in range(30):
        text = f"Total due: {total}" if line == 9 else f"Line {line}: nails, glue and {line} planks"
        ImageDraw.Draw(page).text((60, 60 + 30 * line), text, "black", ImageFont.load_default(14))
    return page


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(load_sample_image("china.jpg"))


@pytest.mark.parametrize("name", ["white-icons", "text-pages"])
def test_different_images_are_kept(cases, name):
    assert dv.duplicates(dv.read(cases / name)).redundant == 0


def test_white_figures_on_nothing_are_not_one_blank_image(cases):
    assert dv.vendi(dv.read(cases / "white-icons")) > 2


def test_pages_that_differ_in_one_digit_are_kept_and_their_copies_go():
    first, second = invoice(138), invoice(139)
    copies = saved(second, "JPEG", quality=50), saved(first.resize((425, 550)))
    assert dv.duplicates(dataset(saved(first), saved(second), *copies)).match.tolist() == [
        *(-1, -1, 1, 0)
    ]


def test_saving_or_resizing_makes_a_copy_and_only_the_same_pixels_are_identical(photo):
    copies = [saved(photo, "BMP"), saved(photo, "WEBP"), saved(photo.resize((200, 133)))]
    copies += [saved(photo, "JPEG", quality=quality) for quality in (20, 50, 95)]
    data = dataset(saved(photo), *copies, saved(photo.transpose(Image.FLIP_LEFT_RIGHT)))
    assert dv.duplicates(data).keep.tolist() == [0, 7]
    assert np.flatnonzero(dv.duplicates(data, threshold=1).match >= 0).tolist() == [1]
    assert dv.duplicates(data, against=dataset(copies[3])).keep.tolist() == [7]


def test_transparency_counts_and_what_it_hides_does_not(rng):
    figure = np.zeros((40, 40, 4), np.uint8)
    figure[10:30, 10:30] = (200, 0, 0, 255)
    hidden, on_white = figure.copy(), figure.copy()
    hidden[:5, :, :3] = rng.integers(256, size=(5, 40, 3))
    on_white[figure[..., 3] == 0] = 255
    data = dataset(*(saved(Image.fromarray(pixels)) for pixels in (figure, hidden, on_white)))
    assert dv.duplicates(data).match.tolist() == [-1, 0, -1]


def test_the_depth_of_16_bit_images_is_judged_once_for_the_dataset(rng):
    dark = rng.integers(256, size=(2, 32, 32)).astype(np.uint16)
    files = [saved(Image.fromarray(levels)) for levels in (dark[0], dark[1], 257 * dark[0])]
    assert dataset(*files).samples.max(axis=1).tolist() == [1, 1, 255]
    assert dataset(*files[:2]).samples.max(axis=1).tolist() == [255, 255]
    assert dv.duplicates(dataset(*files)).redundant == 0


def test_a_crop_that_a_model_proposes_is_confirmed(photo):
    files = saved(photo), saved(photo.crop((30, 12, 600, 400))), saved(photo.rotate(180))
    data = dataset(*files).embed(
        lambda images: [image.resize((1, 1)).getpixel((0, 0)) for image in images]
    )
    assert dv.duplicates(data).match.tolist() == [-1, 0, -1]
