import errno
import json
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import diversa as dv
from diversa.kinds._molecules import Fingerprints
from diversa.storage._atomic import check_destination, checked_writes, replacing

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits and devices")


@linux
def test_under_a_size_limit_every_writer_leaves_a_whole_file_or_the_old_one(tmp_path, python):
    script = Path(__file__).with_name("size_limits.py")
    run = subprocess.run(python(script, 6), cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    faults = json.loads(run.stdout)
    assert len(faults) > 20
    assert {writer: some for writer, some in faults.items() if some} == {}


def test_no_library_can_write_past_the_checks(tmp_path):
    with pytest.raises(OSError, match="cannot be written"), replacing(tmp_path / "a") as file:
        np.arange(3).tofile(file)
    assert not list(tmp_path.iterdir())


@linux
def test_a_failure_that_a_library_swallows_is_still_raised():
    with (
        open("/dev/full", "wb", buffering=0) as full,
        pytest.raises(OSError, match="No space left"),
        checked_writes(full) as file,
        suppress(OSError),
    ):
        file.write(bytes(2**20))


def test_a_library_may_close_the_file(tmp_path):
    with replacing(tmp_path / "a") as file:
        file.write(b"whole")
        file.close()
    assert (tmp_path / "a").read_bytes() == b"whole"


@pytest.mark.parametrize(
    ("code", "kind"), [(errno.EACCES, PermissionError), (errno.ENOSPC, OSError)]
)
def test_a_refusal_is_both_bad_input_and_the_systems_error(tmp_path, monkeypatch, code, kind):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(kind, match=f"sum.npz cannot be written: {os.strerror(code)}") as caught:
        dv.Accumulator().save(tmp_path / "sum.npz")
    assert isinstance(caught.value, dv.InputError)
    assert caught.value.errno == code
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@linux
@pytest.mark.parametrize(
    "output",
    ["/proc/e.npz", "gone/e.npz", "folder.npz", "loop.npz", "e" * 300 + ".npz", "e" * 250 + ".npy"],
    ids=["unwritable", "no folder", "a folder", "a loop", "too long", "its description too long"],
)
def test_an_output_that_cannot_be_written_is_refused_before_the_work(
    cli, tmp_path, monkeypatch, output
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Fingerprints, "encode", lambda *_: pytest.fail("the work has begun"))
    Path("a.smi").write_text("CCO\n")
    os.mkdir("folder.npz")
    os.symlink("loop.npz", "loop.npz")
    assert f"-o {output}" in cli.error("embed", "a.smi", "-o", output)
    assert sorted(os.listdir()) == ["a.smi", "folder.npz", "loop.npz"]


def test_python_users_read_no_option(tmp_path):
    with pytest.raises(dv.InputError) as caught:
        check_destination(str(tmp_path / "a.txt"), [], [".npz"])
    assert str(caught.value) == f"{tmp_path / 'a.txt'}: end the name in one of .npz."
