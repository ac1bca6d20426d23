"""Every command in the docs runs, on small files of the names that it gives.

Where the docs show what a command prints, it also runs on the real data, and must print that.

This file needs no package beyond diversa's own, so that it can also check a bare install.
"""

import csv
import glob
import gzip
import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from PIL import Image

from diversa.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The guides and the quick start are followed as wholes, in test_guides.
OTHER_PAGES = [page for page in PAGES if page.parent.name != "guides" and page.stem != "index"]
COMMANDS = [
    pytest.param(line, id=f"{page.name}: {line[:60]}")
    for page in OTHER_PAGES
    for line in re.findall(r"^\$ ((?:cat \S+ \| )?diversa .*)", page.read_text("utf-8"), re.M)
]

# A command, and the lines under it up to the next command or the end of the block.
SHOWN = [
    pytest.param(line, output, id=f"{page.name}: {line[:60]}")
    for page in OTHER_PAGES
    for line, output in re.findall(
        r"^\$ (diversa .*)\n((?:(?!\$ |```).*\n)+)", page.read_text("utf-8"), re.M
    )
]
REAL_FILES = [
    "banking77/test.csv",
    "banking77/train.csv",
    "bci.csv",
    "cifar10-predictions/labels.csv",
    "cifar10-predictions/predictions.csv",
    "fashion-mnist/train-images-idx3-ubyte.gz",
    "nci-5k.smi",
]


def write_table(path, **columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_numbers(folder, rng):
    x = rng.normal(size=(40, 5))
    for name in ("embeddings", "images", "gan", "diffusion", "real", "shards/a", "shards/b"):
        np.save(folder / name, rng.normal(size=x.shape))
    pq.write_table(pa.table({"embedding": list(x), "count": [2] * 40}), folder / "shards/a.parquet")
    write_table(folder / "features.csv", width=x[:, 0], height=x[:, 1])
    lines = "".join(json.dumps({"embedding": row}) + "\n" for row in x.tolist())
    (folder / "embeddings.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    idx = bytes([0, 0, 8, 3]) + np.array([9, 4, 4], ">u4").tobytes() + rng.bytes(144)
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx))
    write_table(folder / "plots.csv", plot=["p", "r"], oak=[3, 1], elm=[2, 5])
    shutil.copy(folder / "plots.csv", folder / "bci.csv")
    write_table(folder / "traits.csv", species=["oak", "elm"], oak=[1, 0.5], elm=[0.5, 1])


def write_items(folder, rng):
    def texts(n, words=900):
        return [" ".join(f"word{w}" for w in rng.integers(0, words, 5)) for _ in range(n)]

    for name in ("questions.txt", "outputs.txt"):
        (folder / name).write_text("\n".join(texts(520)))
    topics = [f"topic {i % 20}" for i in range(620)]
    for name, n in (("questions.csv", 620), ("keep.csv", 9)):
        write_table(
            folder / name, question=texts(n), topic=topics[:n], rating=rng.integers(1, 6, n)
        )
    for name in ("train.csv", "test.csv"):
        write_table(folder / name, text=texts(620), category=topics)
    for name in ("tuned.csv", "base.csv"):
        write_table(folder / name, prompt=topics[:8] * 3, output=texts(24))
    write_table(folder / "reviews.csv", review=texts(12), product=["pen", "ink"] * 6)
    write_lines(folder / "new.jsonl", ({"text": text} for text in texts(30)))
    write_lines(folder / "old.jsonl", ({"text": text} for text in texts(30, 9)))
    turns = (
        [{"role": role, "content": texts(1)[0]} for role in ("user", "assistant")] for _ in range(9)
    )
    write_lines(folder / "chats.jsonl", ({"messages": own} for own in turns))
    for name in ("library.smi", "nci-5k.smi"):
        (folder / name).write_text("CCO\nc1ccccc1\n")
    for i in range(3):
        Image.fromarray(rng.integers(0, 256, (20, 20, 3), "uint8")).save(folder / f"photos/{i}.png")


def write_ensembles(folder, rng):
    y = rng.integers(0, 2, 60)
    members = {f"model_{i}": y ^ (rng.random(60) < 0.2) for i in range(7)}
    np.save(folder / "stacked.npy", list(members.values()))
    np.save(folder / "y.npy", y)
    write_table(folder / "predictions.csv", **members)
    write_table(folder / "table.csv", **members, target=y)
    write_table(folder / "labels.csv", label=y)
    write_table(folder / "truth.csv", label=np.array(["cat", "dog"])[y])
    for name in "ab":
        write_table(folder / f"runs/{name}.csv", cat=(p := rng.random(60)), dog=1 - p)
    shutil.copytree(folder / "runs", folder / "test")
    write_table(folder / "saved.csv", member=["a", "b"], weight=[0.75, 0.25])
    shutil.copy(ROOT / "tests/torch/history-v1.jsonl", folder / "run.jsonl")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    for name in ("shards", "photos", "runs"):
        (folder / name).mkdir()
    for write in (write_numbers, write_items, write_ensembles):
        write(folder, rng)
    return folder


def with_what_it_needs(line, cli, request, stack):
    """Remote places become local ones."""
    if ".smi" in line:
        pytest.importorskip("rdkit")
    if " --embed" in line or " embed " in line:
        pytest.importorskip("sentence_transformers")
        request.getfixturevalue("vision_model" if "dinov2" in line else "text_model")
    if "--embeddings" in line:
        cli.json("embed", "reviews.csv", "--column", "review", "-o", "reviews.npz")
    if "s3://" in line:
        fsspec.filesystem("memory").put("shards/a.parquet", "/bucket/embeddings/a.parquet")
    if "--scheduler" in line:
        options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        cluster = stack.enter_context(pytest.importorskip("distributed").LocalCluster(**options))
        line = line.replace("tcp://scheduler:8786", cluster.scheduler_address)
    return line.replace("s3://", "memory://").replace("/data/", "")


@pytest.mark.parametrize("line", COMMANDS)
def test_a_documented_command_runs(line, cli, files, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    with ExitStack() as stack:
        words = shlex.split(with_what_it_needs(line, cli, request, stack), comments=True)
        stdin = Path(words[1]).read_bytes() if words[0] == "cat" else None
        words = [
            own
            for word in words[words.index("diversa") + 1 :]
            for own in sorted(glob.glob(word)) or [word]
        ]
        result = cli.run(*words, stdin=stdin)
    assert (result.exit_code, bool(result.stdout)) == (0, True), result.stderr


@pytest.mark.parametrize(("line", "output"), SHOWN)
def test_a_command_prints_the_figures_that_are_shown(
    line, output, cli, shared, tmp_path, monkeypatch, request
):
    monkeypatch.chdir(tmp_path)
    for name in REAL_FILES:
        if Path(name).name in line:
            shutil.copy(shared / name, tmp_path)
    with ExitStack() as stack:
        words = shlex.split(with_what_it_needs(line, cli, request, stack), comments=True)
        result = cli.run(*words[1:])
    printed = iter(row.split() for row in result.stdout.splitlines())
    for shown in output.splitlines():
        if shown.strip("─. "):
            assert shown.split() in printed, result.output  # which also holds their order


def test_the_readmes_first_example_runs(files, text_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(files / "train.csv", tmp_path)
    exec(re.findall(r"```python\n(.*?)```", PAGES[0].read_text("utf-8"), re.S)[0], {})
    assert len(Path("picks.csv").read_text().splitlines()) == 1 + 500
    assert "620" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        assert not anchor or anchor in (
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        )


def test_the_reference_has_every_option():
    page = (ROOT / "docs/reference/options.md").read_text("utf-8")
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for c in commands for p in c.params for flag in p.opts if flag.startswith("--")}
    assert flags <= set(re.findall(r"--[\w-]+", page)), "run make docs"
