import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import diversa as dv
from diversa.pages._report import contents_of

HOSTILE = ["<script>alert(1)</script>", "$x$ and $\\broken{$", "=1+1", '"><img src=x>', "_日本語"]
NAME = "<b>$x$.csv"


@pytest.fixture(scope="module")
def pages(cli, tmp_path_factory, digits):
    folder, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    texts = [f"{HOSTILE[i % 5]} {'long' * 40 * (i == 9)} w{i % 25}" for i in range(30)]
    pd.DataFrame({"text": texts, "label": HOSTILE * 6}).to_csv(folder / NAME, index=False)
    pd.DataFrame({"text": texts[:2] * 9}).to_csv(folder / "few.csv", index=False)
    vectors = list(rng.normal(size=(30, 8)))
    pd.DataFrame({"text": texts, "embedding": vectors}).to_parquet(folder / "vectors.parquet")
    np.save(folder / "digits.npy", digits[:200].reshape(-1, 8, 8))
    np.save(folder / "one.npy", np.ones((1, 3)))
    for i in range(8):
        (own := folder / "photos" / ["<i>", "$y$"][i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (60, 90, 3), "uint8")).save(own / f'"{i}<u>.jpg')
    (folder / "m.smi").write_text("CCO\nCCO\nc1ccccc1\nCC(=O)N\n")
    pd.DataFrame(rng.integers(0, 2, (50, 6)), columns=[*HOSTILE, "y"]).to_csv(
        folder / "e.csv", index=False
    )
    history = (Path(__file__).parents[1] / "torch/history-v1.jsonl").read_text()
    (folder / "run.jsonl").write_text(history.replace('"body"', json.dumps(HOSTILE[0])))
    commands = {
        "text": [folder / NAME, "--by", "label"],
        "vectors": [folder / "vectors.parquet"],
        "digits": [folder / "digits.npy", "--kernel", "rbf"],
        "one": [folder / "one.npy"],
        "photos": [folder / "photos", "--sample-size", "smallest"],
        "molecules": [folder / "m.smi"],
        "comparison": [folder / NAME, folder / "few.csv", "--reference", folder / NAME],
        "ensemble": [folder / "e.csv", "--labels", "y"],
        "history": [folder / "run.jsonl"],
    }
    return {
        name: cli.json("report", *arguments, "-o", folder / f"{name}.html")
        for name, arguments in commands.items()
    }


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not on the PATH, nor in $CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


def brightness(page, selector, name):
    color = page.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{name}")
    return np.mean([int(part) for part in re.findall(r"\d+", color)[:3]])


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_every_page_works_offline_and_fits_the_screen(browser, pages, width, scheme):
    size = {"width": width, "height": 800}
    page, events = browser.new_page(viewport=size, color_scheme=scheme, offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    for found in pages.values():
        events.clear()
        page.goto(address := Path(found["output"]).as_uri())
        assert [event for event in events if not event.startswith("data:")] == [address]
        assert page.inner_text("h1") == found["finding"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("script, b, i, u, [src=x]").count() == 0
        paper = brightness(page, "body", "backgroundColor")
        assert (paper > 128) == (scheme == "light")
        assert abs(brightness(page, "svg text", "fill") - paper) > 150
    page.close()


def test_users_text_stays_text_in_tables_plots_and_exhibits(browser, pages):
    page = browser.new_page()
    for name in ("text", "ensemble"):
        page.goto(Path(pages[name]["output"]).as_uri())
        assert set(HOSTILE) <= set(page.locator("td").all_inner_texts())
        assert set(HOSTILE[1:]) <= set(page.locator("svg text").all_text_contents())
    for name in ("text", "vectors"):
        page.goto(Path(pages[name]["output"]).as_uri())
        assert any(HOSTILE[0] in text for text in page.locator("figure").all_inner_texts())
    page.close()


def test_a_long_text_opens_with_its_indentation_and_without_scripts(browser):
    code = "def f(x):\n    return x\n" * 40 + "the_end"
    page = browser.new_page(java_script_enabled=False)
    page.set_content(contents_of(dv.report(dv.duplicates([code, code])))[0].html())
    assert "the_end" not in page.inner_text("figure")
    page.click("summary")
    assert page.inner_text("figure").count("    return x\n") == 40
    page.close()


@pytest.mark.parametrize(
    ("name", "form"), [("digits", "png"), ("photos", "jpeg"), ("molecules", "svg+xml")]
)
def test_samples_are_shown_as_what_they_are(pages, name, form):
    assert f'<img src="data:image/{form};base64,' in Path(pages[name]["output"]).read_text("utf-8")


def test_each_page_opens_with_its_finding(pages):
    findings = {name: found["finding"] for name, found in pages.items()}
    assert re.fullmatch(
        r"The 4 samples are as diverse as 2\.\d\d wholly unlike ones, "
        r"and 1 of them nearly repeats another\.",
        findings["molecules"],
    )
    assert pages["molecules"]["duplicates"] == [[0, 1]]
    assert findings["comparison"].startswith(f"{NAME} is more diverse than few.csv")
    assert findings["history"].endswith("went from 2.04 in epoch 1 to 2.26 in epoch 2.")
    assert findings["ensemble"].startswith(
        f"The ensemble's loss is {pages['ensemble']['ensemble_loss']:.3f}"
    )


def test_a_report_refuses_what_it_would_ignore_or_overwrite(cli, pages):
    folder = Path(pages["one"]["output"]).parent
    command = ("report", folder / "run.jsonl", "-o")
    assert "--by does not go with" in cli.error(*command, folder / "x.html", "--by", "a")
    assert "end the name in one of .html" in cli.error(*command, folder / "run.jsonl")


@pytest.mark.parametrize("layer", [None, 3, {"exact": 1.5, "probe": 2}])
def test_a_layer_with_a_damaged_entry_has_no_scores(cli, tmp_path, layer):
    record = {"format": "diversa.history", "version": 1, "epoch": 1, "layers": {"body": layer}}
    (tmp_path / "run.jsonl").write_text(json.dumps(record) + "\n")
    found = cli.json("report", tmp_path / "run.jsonl", "-o", tmp_path / "run.html")
    assert found["finding"] == "Layer body has no scores."
