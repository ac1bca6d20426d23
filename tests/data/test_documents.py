"""Source files and documents are one text each."""

from pathlib import Path

import pytest

import diversa as dv
from diversa.data._output import shard_outputs

LICENCE = "# Copyright the authors. Anyone may use this file, and nobody is liable for it.\n\n"
ADD = LICENCE + "def add(a, b):\n    return a + b\n"
LOOP = LICENCE + "for line in open('notes'):\n    print(line.upper())\n"
FILES = {
    "app/__init__.py": b"",
    "app/add.py": ADD.encode(),
    "app/add.pyc": b"\xa7\r\r\n\0\0\0\0",
    "app/deep/loop.py": LOOP.replace("\n", "\r\n").encode(),
    "logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\r",
    "vendor/add.py": ADD.encode(),
}


def folder_of(files, name="code"):
    for path, content in files.items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_bytes(content)
    return name


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_file_of_a_folder_of_code_is_one_text():
    data = dv.read(folder_of(FILES))
    assert data.samples == [ADD, LOOP, ADD]
    assert data["folder"] == ["app", "app", "vendor"]
    assert list(map(Path, data["file_name"]))[1] == Path("app/deep/loop.py")
    assert any("binary" in note and "logo.png" in note for note in data.notes)


@pytest.mark.parametrize("source", ["code", "code/**/*.py"])
def test_the_kept_files_are_copied_whole(source, cli):
    folder_of(FILES)
    assert cli.json("dedup", source, "-o", "clean/")["redundant"] == 1
    assert files_in("clean") == {name: FILES[name] for name in ("app/add.py", "app/deep/loop.py")}


def test_a_header_is_not_copied_along_with_its_namesake():
    data = dv.read(folder_of({"a.c": b"int a = 1;", "a.h": b"extern int a;"}))
    data.take([0]).write("picks")
    assert list(files_in("picks")) == ["a.c"]


def test_a_pattern_that_matches_folders_too_gives_each_file_once():
    folder_of({"a.py": ADD.encode(), "b/c/d.py": LOOP.encode()})
    assert dv.read("code/**").samples == [ADD, LOOP]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_each_file_has_its_own_encoding(encoding):
    text = "Le café est déjà fermé à côté de la forêt.\n"
    files = {"a.txt": text.encode(encoding), "b.txt": text.encode()}
    assert dv.read(folder_of(files)).samples == [text, text]


def test_a_folder_of_shards_is_not_taken_for_documents():
    rows = b'{"text": "one of many rows"}\n' * 9
    folder_of({"README.md": b"A dataset.", "LICENSE.txt": b"Free.", "train.jsonl": rows}, "hub")
    with pytest.raises(dv.InputError, match="may hold rows"):
        len(dv.read("hub"))
    assert len(dv.read("hub", kind="text")) == 3


def test_whole_files_are_not_mixed_with_lines():
    folder_of({"a.py": ADD.encode(), "notes": b"one line here\nand another line\n"})
    with pytest.raises(dv.InputError, match="one text each"):
        len(dv.read("code/*"))


def test_a_file_of_weights_is_joined_by_the_names():
    folder_of({"a.py": ADD.encode(), "b.py": LOOP.encode(), "c.py": ADD.encode()})
    Path("w.csv").write_text("file_name,weight\nb.py,0\nc.py,1\na.py,1\n")
    for source in ("code", "code/*.py"):
        assert dv.vendi(dv.read(source), weights="w.csv") == pytest.approx(1)


def test_a_corpus_that_is_named_for_its_language_is_read_by_the_line():
    Path("train.cs").write_text("".join(f"To je strana {i} z knihy.\n" for i in range(100)))
    assert len(dv.read("train.cs")) == 100


def test_whole_files_are_not_written_as_shards():
    with pytest.raises(dv.InputError, match="one machine"):
        shard_outputs([folder_of(FILES)], "clean/")


def test_a_list_of_the_picks_paths_is_not_taken_for_their_texts():
    dv.read(folder_of(FILES)).take([0, 1]).write("picks.txt")
    with pytest.raises(dv.InputError, match="paths of source files"):
        dv.vendi(dv.read("picks.txt"))
