from pathlib import Path

import pytest

import diversa as dv

PLAIN = "a plain line of text\n" * 4000  # more than the first block


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    Path("a.txt").write_bytes(content)
    return dv.read("a.txt", **options).samples


@pytest.mark.parametrize("start", ["\x1b[31mred error\x1b(B\x1b[0m\n", "a stray \0 here\n"])
@pytest.mark.parametrize("between", ["a plain line of text\n" * 9, PLAIN], ids=["near", "far"])
def test_valid_utf8_is_utf8(start, between):
    assert read(f"{start}{between}the café is closed\n".encode())[-1] == "the café is closed"


@pytest.mark.parametrize("start", ["", PLAIN], ids=["near", "far"])
@pytest.mark.parametrize("text", ["the café", "it is “fine” by me", "it costs £5 or €6", "naïve"])
def test_windows_1252_opens_wherever_its_first_accent_is(start, text):
    assert read(f"{start}where is it\n{text}".encode("cp1252"))[-1] == text


def test_letters_that_fit_many_encodings_are_asked_about():
    texts = ["where is it", "Die Tür ist schön", "Grüße"]
    content = "\n".join(texts).encode("cp850")
    with pytest.raises(dv.InputError, match='line 2 has the byte 0x81.* encoding="cp1252"'):
        read(content)
    assert read(content, encoding="cp850") == texts


@pytest.mark.parametrize(("between", "line"), [("", 2), (PLAIN, 4002)], ids=["near", "far"])
def test_a_stray_byte_in_utf8_is_an_error(between, line):
    with pytest.raises(dv.InputError, match=f"line {line} has the byte 0xe9, which is not utf-8"):
        read(f"the café is closed\n{between}".encode() + b"Jos\xe9 was here\n")


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis", "utf-16", "utf-16-be"])
def test_a_character_may_straddle_two_blocks(encoding):
    texts = ["x今日は天気がいいです、駅はどこですか"] * 9000
    assert read("\n".join(texts).encode(encoding)) == texts
