"""Secrets, failures and listings, on a server of the test's own and fsspec's file systems."""

import base64
import functools
import http.server
import io
import json
import pickle
import re
import shutil
import socket
import struct
import threading
import traceback
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

import diversa as dv
from diversa.data import _locations

X = np.random.default_rng(0).normal(size=(40, 4))
PASSWORD, SIGNATURE = "hunter2", "s1gn3d"
SECRETS = re.compile(f"{PASSWORD}|{SIGNATURE}".encode())
# Older versions of fsspec do.
LEAVES_ARCHIVES_OPEN = pytest.mark.filterwarnings("ignore::ResourceWarning")


class _Handler(http.server.SimpleHTTPRequestHandler):
    """It wants a password and a signature under /private, and fails as ``server.faults`` says."""

    def log_message(self, *_):
        pass

    def translate_path(self, path):
        shard = re.search(r"shard=(\d)", path)
        return super().translate_path(f"/{shard[1]}.npy" if shard else path.replace("/private", ""))

    def send_head(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        is_allowed = PASSWORD.encode() in login and SIGNATURE in self.path
        if self.path.startswith("/private") and not is_allowed:
            return self.send_error(403)
        fault = self.server.faults.pop(0) if self.command == "GET" and self.server.faults else None
        if isinstance(fault, int):
            return self.send_error(fault, f"no {self.path}")
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return socket.close(self.connection.detach())
        if fault is None:
            return super().send_head()
        content = Path(self.translate_path(self.path)).read_bytes()
        self.send_response(200)
        if fault == "half":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return io.BytesIO(content[: content.index(b"\n", len(content) // 2) + 1])


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, *_):
        pass

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def signed(self, name, renewal=0):
        query = f"X-Amz-Date=2026010{renewal}T000000Z&X-Amz-Signature={SIGNATURE}{renewal}"
        url = self.url(f"private/{name}{'&' if '?' in name else '?'}{query}")
        return url.replace("://", f"://ann:{PASSWORD}{renewal}@")


@pytest.fixture
def server(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(_locations, "_WAITS", (0, 0, 0))
    (served := tmp_path / "served").mkdir()
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    for i, part in enumerate(np.split(X, 2)):
        np.save(served / f"{i}.npy", part)
    np.savetxt(served / "x.csv", X, delimiter=",")
    texts = [f"the {a} sat on the {b}" for a in ("cat", "dog", "hen") for b in ("mat", "log")] * 5
    for name, rows in {"a.csv": texts, "b.csv": texts[:1] * 30}.items():
        (served / name).write_text("\n".join(["text", *rows]))
    (served / "counts.csv").write_text("site,oak,elm\nnorth,3,4\nsouth,5,0\n")
    (served / "a.smi").write_text("CCO\nc1ccccc1\n")
    for name, values in {"p": X[:, 0], "q": X[:, 1], "y": X[:, 2]}.items():
        np.save(served / f"{name}.npy", values)
    np.save(served / "vectors.npy", X[:30])
    with zipfile.ZipFile(served / "all.zip", "w") as archive:
        archive.write(served / "x.csv", "x.csv")
    with _Server(("127.0.0.1", 0), functools.partial(_Handler, directory=served)) as running:
        running.faults, running.folder = [], served
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def saved_bytes():
    """All that is in the working folder, with archives unpacked and NumPy's strings narrowed."""
    content = b""
    for path in Path().iterdir():
        content += path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                content += b"".join(map(archive.read, archive.namelist()))
    return content.replace(b"\0", b"")


@pytest.mark.parametrize(
    ("status", "command"),
    [
        (0, "score <a.csv>"),
        (0, "score <0.npy> <1.npy> --checkpoint run.npz"),
        (0, "score zip://*.csv::simplecache::<all.zip> --checkpoint run.npz"),
        (0, "score <a.csv> --embeddings <vectors.npy>"),
        (1, "compare <b.csv> <a.csv> --fail-if-less --reference <a.csv> --report page.html"),
        (0, "dedup <a.csv> <b.csv> -o kept.csv --pairs pairs.csv"),
        (0, "dedup <a.csv> --against=<b.csv> --pairs pairs.jsonl"),
        (0, "select <a.csv> <b.csv> -k 2 -o picks.csv"),
        (0, "report <a.csv> --embeddings <vectors.npy> -o page.html"),
        (0, "report <a.csv> --reference <b.csv> -o page.html"),
        (0, "embed <a.smi> -o saved.npz"),
        (0, "hill <counts.csv>"),
        (0, "ensemble <p.npy> <q.npy> --labels <y.npy> --report page.html --fit-weights -o w.json"),
        (2, "score <absent.csv>"),
        (2, "score <*.csv>"),
        (2, "score <absent.npy> --checkpoint run.npz"),
        (2, "score <a.csv> --column absent"),
        (2, "score <a.csv> --weights <p.npy>"),
        (2, "dedup <a.csv> -o <kept.csv>"),
        (2, "hill <counts.csv> <counts.csv>"),
        (2, "select <a.csv> -k <a.csv>"),
        (2, "score <a.csv> --kind=<a.csv>"),
        (2, "<a.csv>"),
    ],
)
@LEAVES_ARCHIVES_OPEN
def test_no_command_prints_or_saves_a_secret(cli, server, status, command):
    if "smi" in command:
        pytest.importorskip("rdkit")
    words = [re.sub("<(.*)>", lambda name: server.signed(name[1]), w) for w in command.split()]
    for more in ([], ["--json"]):
        result = cli.run(*words, *more)
        assert result.exit_code == status, result.stderr
        printed = re.sub(r"[\s│]", "", result.stdout + result.stderr)  # a box breaks lines
        assert not SECRETS.search(printed.encode() + saved_bytes())


def test_python_shows_no_secret(server):
    data = dv.read(server.signed("a.csv"), embeddings=server.signed("vectors.npy"))
    pages = dv.report(data), dv.report(server.signed("a.csv"))
    shown = [repr(data), *data.notes, *(page._repr_html_() for page in pages)]
    assert server.url("private/a.csv") in shown[0]
    assert "URL_OF_a.csv" in shown[-1]
    server.faults = [400]
    for call in (
        lambda: len(dv.read(server.signed("x.csv"))),
        lambda: len(dv.read(server.signed("x.csv").replace(PASSWORD, f"a/{PASSWORD}"))),
        lambda: len(dv.read(server.signed("x.csv").replace("http", "unknown"))),
        lambda: dv.vendi(data, weights=server.signed("p.npy")),
        lambda: data.write(server.signed("kept.csv")),
        lambda: dv.vendi(dv.read(pa.table({"image": [server.signed("a.png")]}))),
    ):
        with pytest.raises(dv.InputError) as caught:
            call()
        shown += traceback.format_exception(caught.value)
    assert not SECRETS.search("".join(shown).encode())


def test_workers_open_a_signed_url_and_their_tasks_do_not_name_it(server, oracle):
    dask = pytest.importorskip("dask")
    import diversa.dask

    keys = []

    def scheduler(graph, wanted, **_):
        graph = dict(graph.__dask_graph__())
        keys.extend(graph)
        return dask.get(pickle.loads(pickle.dumps(graph)), wanted)

    urls = [server.signed("0.npy"), server.signed("1.npy")]
    assert diversa.dask.vendi(urls, client=scheduler) == pytest.approx(oracle(X))
    assert "private/1.npy" in str(keys)
    assert not SECRETS.search(pickle.dumps(keys))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://ann:p@ss@h:8443/a@2.csv", "https://h:8443/a@2.csv"),
        ("https://ann:p/s?s#@h/a.csv", "https://h/a.csv"),
        ("https://t0ken@h/a.csv#access_token=x", "https://h/a.csv"),
        ("sftp://ann:pw@h/part-?.csv", "sftp://h/part-?.csv"),
        (
            "https://h/a?AWSAccessKeyId=A&Signature=x&Expires=1&versionId=3",
            "https://h/a?versionId=3",
        ),
        ("https://h/a?X-Goog-Algorithm=G&X-Goog-Date=1&X-Goog-Signature=x", "https://h/a"),
        ("https://h/a?Policy=x&Signature=x&Key-Pair-Id=K", "https://h/a"),
        ("az://c/a?sv=1&st=2&se=3&sr=b&sp=r&skoid=4&sig=x%3D&shard=2", "az://c/a?shard=2"),
        (
            "zip://a?.csv::https://u:p@h/a.zip?api_key=x&private_token=y",
            "zip://a?.csv::https://h/a.zip",
        ),
        ("https://h:8443/a@b?st=ohio&author=ann&design=2&file=train-00001-of-00010.csv", None),
        ("abfs://container@account.dfs.core.windows.net/a.csv", None),
        ("github://org:repo@main/a.csv", None),
        ("zip://12:30@home.csv::all.zip", None),
        ("a?token=1.csv", None),
    ],
)
def test_a_name_is_the_url_without_its_secrets(url, name):
    assert _locations.concealed(url) == (name or url)


@pytest.mark.parametrize("query", ["key=", "id=0123456789abcdef", "0123456789abcdef"])
def test_a_value_that_may_be_a_secret_or_an_id_is_hidden_and_distinct(query):
    first, second = (_locations.concealed(f"https://h/get?{query}{end}") for end in ("yy", "zz"))
    assert first != second
    assert "yy" not in first
    assert _locations.concealed(f"{first}") == first


def test_a_renewed_signature_resumes_and_a_harmless_query_is_another_shard(cli, server, oracle):
    def run(renewal, *shards):
        urls = [server.signed(f"get.npy?shard={shard}", renewal) for shard in shards]
        return "score", *urls, "--checkpoint", "run.npz"

    cli.json(*run(0, 0))
    assert "shard=0, which has changed or is no input" in cli.error(*run(1, 1))
    found = cli.json(*run(2, 1, 0))
    assert (found["resumed"], found["scores"][0]["vendi"]) == (1, pytest.approx(oracle(X)))


@LEAVES_ARCHIVES_OPEN
def test_a_renewed_signature_resumes_inside_an_archive_unless_the_file_changed(cli, server):
    for renewal in (0, 1):
        url = "zip://x.csv::simplecache::" + server.signed("all.zip", renewal)
        assert cli.json("score", url, "--checkpoint", "run.npz")["resumed"] == renewal
    with zipfile.ZipFile(server.folder / "all.zip", "w") as archive:
        archive.writestr("x.csv", (server.folder / "x.csv").read_text().replace("1", "2"))
    url = "zip://x.csv::simplecache::" + server.signed("all.zip", 2)
    assert "has changed" in cli.error("score", url, "--checkpoint", "run.npz")


def test_a_checkpoint_refuses_shards_that_only_a_secret_tells_apart(cli, server):
    urls = [server.url(f"0.npy?token={token}") for token in "ab"]
    assert "only in" in cli.error("score", *urls, "--checkpoint", "run.npz")


@pytest.mark.parametrize(("length", "kernel"), [(2, "cosine"), (3, "cosine"), (3, "standardized")])
def test_an_older_checkpoint_resumes_and_loses_its_secret(cli, server, length, kernel):
    options = "--checkpoint", "run.npz", "--kernel", kernel
    cli.json("score", server.signed("0.npy"), *options)
    with np.load("run.npz") as saved:
        arrays = dict(saved)
    header = json.loads(arrays["header"].item())
    (entry,) = header["shards"]["done"]
    header["shards"]["done"] = [[server.signed("0.npy"), "a hash of that", entry[2]][:length]]
    header["shards"]["moments_of"] = list(map(json.dumps, header["shards"]["done"]))
    np.savez("run.npz", **arrays | {"header": json.dumps(header)})
    assert SECRETS.search(saved_bytes())
    assert cli.json("score", server.signed("0.npy", 1), *options)["resumed"] == 1
    assert not SECRETS.search(saved_bytes())


@pytest.mark.parametrize("fault", [429, 500, 502, 503, 504, "reset", "half", "half, unannounced"])
def test_a_passing_fault_is_tried_again_and_a_lasting_one_is_an_error(cli, server, fault):
    server.faults = [fault] * 3
    np.testing.assert_array_equal(dv.read(server.url("x.csv")).samples, X)
    server.faults = [fault] * 20
    assert "in 4 tries" in cli.error("score", server.url("x.csv"))


def test_a_failed_download_does_not_turn_texts_into_numbers(cli, server):
    rows = [f"the fox has run to hill {i},{i * 12345.678}" for i in range(9)]
    (server.folder / "t.csv").write_text("\n".join(["text,length", *rows]))
    server.faults = [503] * 4
    assert "503" in cli.error("score", server.url("t.csv"))


def test_a_refusal_is_not_tried_again(cli, server):
    server.faults = [403, 403]
    assert "403" in cli.error("score", server.url("x.csv"))
    assert server.faults == [403]


def test_an_index_page_serves_patterns_and_is_no_text(cli, server):
    (server.folder / "more").mkdir()
    assert "more/*." in cli.error("score", server.url("more"))
    np.testing.assert_array_equal(dv.read(server.url("[01].npy")).samples, X)


@pytest.fixture(params=["memory", "zip"])
def store(request, tmp_path):
    """Gives the URL of a path in a copy of the folder."""

    def url(path):
        if request.param == "zip":
            archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "root")
            return f"zip://root/{path}::{archive}"
        for file in filter(Path.is_file, (tmp_path / "root").rglob("*")):
            fsspec.filesystem("memory").pipe(f"/{file.relative_to(tmp_path)}", file.read_bytes())
        return f"memory://root/{path}"

    (tmp_path / "root").mkdir()
    yield url
    if request.param == "memory":
        fsspec.filesystem("memory").rm("/root", recursive=True)


def test_remote_patterns_are_those_of_a_disk(store, tmp_path):
    for name, part in zip(("0", "1", "22", "[2]2"), np.split(X, 4), strict=True):
        np.save(tmp_path / f"root/{name}.npy", part)
    for pattern, rows in {"?": X[:20], "[01]": X[:20], "[!0]": X[10:20], "[2]2": X[30:]}.items():
        np.testing.assert_array_equal(dv.read(store(f"{pattern}.npy")).samples, rows)


def test_the_matches_of_a_pattern_keep_their_host_and_login():
    class Hosted(MemoryFileSystem):
        """Like FTP's, its paths leave the host out."""

        protocol, store, pseudo_dirs = "hosted", {}, [""]
        _strip_protocol = staticmethod(lambda url: re.sub("^hosted://[^/]*|/$", "", url))

        @staticmethod
        def _get_kwargs_from_urls(url):
            assert url.startswith("hosted://ann:p*@host/")
            return {}

    fsspec.register_implementation("hosted", Hosted, clobber=True)
    Hosted().pipe("/data/a.json", b"[[1, 0], [0, 1]]")
    assert dv.vendi(dv.read("hosted://ann:p*@host/data/*.json")) == pytest.approx(2)


@pytest.mark.parametrize("path", ["out.parquet", "out.parquet/", "*.parquet"])
def test_a_remote_folder_of_parquet_has_its_keys(store, tmp_path, path):
    table = pa.table({"text": ["a fox", "a hen", "an owl"], "year": [2023, 2024, 2024]})
    pq.write_to_dataset(table, folder := tmp_path / "root/out.parquet", ["year"])
    (folder / "_SUCCESS").touch()
    next(folder.glob("year=2023/*")).rename(folder / "year=2023/000000_0")
    dv.read(store(path)).write(tmp_path / "copy.parquet")
    assert pq.read_table(tmp_path / "copy.parquet").to_pydict() == table.to_pydict()
    (folder / "_delta_log").mkdir()
    (folder / "_delta_log/0.json").write_text("{}")
    with pytest.raises(dv.InputError, match="Delta"):
        dv.read(store(path))


def test_a_remote_folder_of_images_is_refused_with_patterns_that_work(store, tmp_path, rng):
    (tmp_path / "root/cats").mkdir()
    for name in ("a.png", "cats/b.png", "cats/c.bmp"):
        Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8)).save(tmp_path / "root" / name)
    with pytest.raises(dv.InputError, match="remote folder") as caught:
        dv.read(store(""))
    remote = dv.read(re.findall("'(.*?)'", str(caught.value)))
    assert dv.vendi(remote) == pytest.approx(dv.vendi(dv.read(tmp_path / "root")))


def test_workers_see_the_keys_of_a_folder(tmp_path):
    pytest.importorskip("dask")
    import diversa.dask

    table = pa.table({"a": X[:, 0], "b": X[:, 1], "dose": [1, 5] * 20})
    pq.write_to_dataset(table, tmp_path, ["dose"])
    expected = dv.vendi(X[:, :2], weights=[1, 5] * 20)
    assert diversa.dask.vendi(str(tmp_path), kernel="cosine", weights="dose") == pytest.approx(
        expected
    )
