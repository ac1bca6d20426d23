"""Whole commands on a real corpus, from file to file.

The corpus is the files of Linux 6.1 that have 200 to 20,000 bytes and decode as UTF-8. It needs
those sources unpacked in DIVERSA_DATA/linux, as from Debian's package linux-source-6.1. The
peers need the packages rensa and datasketch.
"""

import functools
import json
import statistics
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.sparse import csr_array

import diversa as dv
from benchmarks import peers
from benchmarks.measure import command, data_file, process, show
from diversa.kinds.text._alignment import Passage, similarity
from diversa.kinds.text._spelling import words_of
from experiments.data import linux_files


@functools.cache
def _folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def _path(name: str) -> Path:
    return Path(_folder().name, name)


@functools.cache
def _texts() -> list[str]:
    return linux_files(data_file("linux"))


def _saved(name: str, texts: Iterable[str]) -> Path:
    if not (path := _path(name)).exists():
        with path.open("w") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    return path


def _shards(count: int) -> list[Path]:
    """Copies of the corpus, each in a cipher of its own, so that they share only their numbers."""

    def varied(seed: int) -> Iterator[str]:
        letters = "".join(np.random.default_rng(seed).permutation(list(ascii_lowercase)))
        cipher = bytes.maketrans(*((x + x.upper()).encode() for x in (ascii_lowercase, letters)))
        return (text.encode().translate(cipher).decode() for text in _texts())

    return [_saved(f"varied-{seed}.jsonl", varied(seed)) for seed in range(count)]


def _median(runs: list[tuple]) -> tuple[float, float]:
    return statistics.median(run[0] for run in runs), max(run[1] for run in runs)


def dedup() -> None:
    """`dedup` with defaults, beside short scripts on rensa, datasketch and semhash"""
    for name, texts in (("tenth", _texts()[::10]), ("whole", _texts())):
        source, kept = _saved(f"{name}.jsonl", texts), _path("kept.jsonl")
        runs = defaultdict(list)
        for peer in ("rensa", "rensa", "rensa", "datasketch", "semhash"):
            runs["diversa"].append(command("dedup", source, "-o", kept))
            try:
                runs[peer].append(process(peers.__file__, peer, source, kept))
            except subprocess.CalledProcessError as error:
                print(f"  {peer} did not run: {error.stderr.splitlines()[-1][:80]}")
                break
        seconds, megabytes = _median(ours := runs.pop("diversa"))
        show(f"{name}: drops {ours[0][2]['redundant']:,} of {len(texts):,}", seconds, "s")
        show("  resident", megabytes, "MB", at_most=1500)
        for peer, own in runs.items():
            if own:
                theirs, megabytes = _median(own)
                what = (
                    f"  speed over {peer}: {own[0][2]:,} in {theirs:.1f} s and {megabytes:.0f} MB"
                )
                show(what, theirs / seconds, "x", at_least=1)


def leaks() -> None:
    """GSM8K's 1,319 test questions (Cobbe et al. 2021) in the corpus, and in a third of it"""
    test = data_file("gsm8k/test.jsonl")
    questions = dv.read(test, column="question").samples
    for step in (3, 1):
        texts = _texts()[::step]
        for row, question in zip(range(0, len(texts), 16), questions, strict=False):
            middle = texts[row].find("\n", len(texts[row]) // 2)
            texts[row] = f"{texts[row][:middle]}\n/* {question} */{texts[row][middle:]}"
        source = _saved(f"leaky-{step}.jsonl", texts)
        runs = [command("dedup", source, "--against", test, "-o", _path("k.jsonl")) for _ in "123"]
        (seconds, megabytes), result = _median(runs), runs[0][2]
        size = sum(len(text.encode()) for text in texts) / 1e6
        what = f"{size:.0f} MB: {len(result['leaked']):,} items in {result['redundant']:,} rows"
        show(what, size / seconds, "MB/s", at_least=30)
        show("  resident", megabytes, "MB")


def score() -> None:
    """`score` of the corpus, within 1%"""
    seconds, megabytes, result = command("score", _saved("whole.jsonl", _texts()))
    show(f"{result['scores'][0]}", seconds, "s", at_most=30)
    show("  resident", megabytes, "MB", at_most=2000)


def tenfold() -> None:
    """`dedup` of ten shards like the corpus, beside one"""
    shards = _shards(10)
    one, _ = _median([command("dedup", shards[0], "-o", _path("kept.jsonl")) for _ in "123"])
    seconds, megabytes, result = command("dedup", *shards, "-o", _path("kept"))
    what = f"{seconds:.0f} s to drop {result['redundant']:,}, over one shard's {one:.1f} s"
    show(what, seconds / one, "x", at_most=12)
    show("  resident", megabytes, "MB", at_most=4000)


def cluster() -> None:
    """the corpus in eight shards, on one machine and on one and two single-threaded Dask workers"""
    from distributed import Client, LocalCluster

    def peak() -> float:
        status = Path("/proc/self/status").read_text().split()
        return int(status[status.index("VmHWM:") + 1]) / 1e3

    runs = np.array_split(np.arange(len(_texts())), 8)
    shards = [_saved(f"part-{i}.jsonl", (_texts()[r] for r in run)) for i, run in enumerate(runs)]
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    jobs = {"copies": (), "leaks": ("--against", data_file("gsm8k/test.jsonl"))}
    for job, against in jobs.items():
        arguments = "dedup", *shards, *against, "-o", _path("parts")
        seconds, _, expected = command(*arguments)
        show(f"{job}, on one machine", seconds, "s")
        for workers in (1, 2):
            with LocalCluster(n_workers=workers, **options) as own, Client(own) as client:
                client.run(exec, "import diversa.dask")
                seconds, megabytes, found = command(
                    *arguments, "--scheduler", own.scheduler_address
                )
                largest = max(client.run(peak).values())
            is_same = found["match"] == expected["match"]
            show(f"  on {workers}, with {'the same' if is_same else 'OTHER'} matches", seconds, "s")
            show(f"    resident: a worker {largest:.0f} MB, and the command", megabytes, "MB")


def recall() -> None:
    """the share of the corpus's copies that `dedup` finds, beside a look at every pair"""
    texts = _texts()
    numbers: dict[str, int] = defaultdict(lambda: len(numbers) + 1)
    ids = [np.array([numbers[word] for word in words_of(text)], np.uint32) for text in texts]
    pairs = sorted(_near_pairs(ids))
    passages = _passages(texts, ids, {row for pair in pairs for row in pair})
    dropped: set[int] = set()
    for row, other in pairs:
        if (
            dropped.isdisjoint((row, other))
            and similarity(passages[row], passages[other], 0.9) >= 0.9
        ):
            dropped.add(row)
    found = set(np.flatnonzero(dv.duplicates(texts).match >= 0).tolist())
    what = f"of {len(dropped):,}, from {len(pairs):,} near pairs; {len(found - dropped)} others go"
    show(what, 100 * len(dropped & found) / len(dropped), "%", at_least=99)


def _near_pairs(ids: list[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Every pair that is a fifth of its words apart or less, with the later row first.

    An edit changes two rows' bags of words by at most two. A random projection gives that distance
    within about 6%, so pairs that it puts 30% further are not aligned.
    """

    def bag(row: np.ndarray) -> np.ndarray:
        """Each repeat of a word counts as another word."""
        row = np.sort(row).astype(int)
        return (row + 7919 * (np.arange(len(row)) - np.searchsorted(row, row))) % 100_003

    ends = np.cumsum([0, *map(len, ids)])
    matrix = csr_array((np.ones(ends[-1], "float32"), np.concatenate([*map(bag, ids)]), ends))
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (matrix.shape[1], 512))
    order = np.argsort(list(map(len, ids)))
    points, lengths = (matrix @ signs / 512**0.5)[order], np.array([len(ids[i]) for i in order])
    squares, allowed = np.square(points).sum(axis=1), 3 + 0.2 * lengths
    strings = ["".join(map(chr, ids[row] % 0xD800)) for row in order]
    for start in range(0, len(ids), 256):
        rows = slice(start, start + 256)
        others = slice(np.searchsorted(lengths, lengths[start] - allowed[rows].max()), rows.stop)
        distances = squares[rows, None] + squares[others] - 2 * points[rows] @ points[others].T
        near = np.argwhere(distances <= 2.6 * allowed[rows, None]) + np.array([start, others.start])
        for i, j in near[near[:, 0] > near[:, 1]].tolist():
            most = int(allowed[i])
            if Levenshtein.distance(strings[i], strings[j], score_cutoff=most) <= most:
                yield int(max(order[i], order[j])), int(min(order[i], order[j]))


def _passages(texts: list[str], ids: list[np.ndarray], rows: set[int]) -> dict[int, Passage]:
    """With the counts of their phrases and words, made in plain Python."""

    def phrases(row: int) -> list[tuple[int, ...]]:
        padded = [0] * 4 + ids[row].tolist() + [0] * 4
        return list(zip(*(padded[i:] for i in range(5)), strict=False))

    wanted = {phrase for row in rows for phrase in phrases(row)}
    firsts = {row.tobytes(): i for i, row in enumerate(ids)}.values()
    sharing = Counter(phrase for row in firsts for phrase in wanted.intersection(phrases(row)))
    times = np.bincount(np.concatenate([ids[row] for row in firsts]))
    return {
        row: Passage(texts[row], np.array([sharing[p] for p in phrases(row)]), times[ids[row]])
        for row in rows
    }
