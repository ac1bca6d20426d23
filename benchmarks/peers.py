"""What people run today to deduplicate JSON Lines: python peers.py LIBRARY INPUT OUTPUT.

MinHash has word 5-grams, 128 permutations and a Jaccard similarity of 0.8. It prints how many rows
it dropped.
"""

import json
import sys
from collections.abc import Iterable, Iterator


def _shingles(line: str) -> list[str]:
    words = json.loads(line)["text"].lower().split()
    return [" ".join(words[i : i + 5]) for i in range(max(len(words) - 4, 1))]


def _unless_indexed(lines: Iterable[str], index, sketch_of) -> Iterator[bool]:
    kept = {}
    for row, line in enumerate(lines):
        sketch = sketch_of(_shingles(line))
        is_new = all(sketch.jaccard(kept[other]) < 0.8 for other in index.query(sketch))
        if is_new:
            index.insert(row, sketch)
            kept[row] = sketch
        yield is_new


def rensa(lines: Iterable[str]) -> Iterator[bool]:
    from rensa import RMinHash, RMinHashLSH

    def sketch_of(shingles: list[str]) -> RMinHash:
        sketch = RMinHash(num_perm=128, seed=0)
        sketch.update(shingles)
        return sketch

    return _unless_indexed(lines, RMinHashLSH(0.8, num_perm=128, num_bands=16), sketch_of)


def datasketch(lines: Iterable[str]) -> Iterator[bool]:
    from datasketch import MinHash, MinHashLSH

    empty = MinHash(num_perm=128)

    def sketch_of(shingles: list[str]) -> MinHash:
        sketch = empty.copy()
        sketch.update_batch([shingle.encode() for shingle in shingles])
        return sketch

    return _unless_indexed(lines, MinHashLSH(0.8, num_perm=128), sketch_of)


def semhash(lines: Iterable[str]) -> Iterator[bool]:
    from semhash import SemHash

    texts = [json.loads(line)["text"] for line in lines]
    kept = set(SemHash.from_records(texts).self_deduplicate().selected)
    for text in texts:
        yield text in kept
        kept.discard(text)


if __name__ == "__main__":
    library, source, target = sys.argv[1:]
    dropped = 0
    with open(source) as lines, open(source) as again, open(target, "w") as output:
        for is_kept, line in zip(globals()[library](lines), again, strict=True):
            dropped += not is_kept
            output.write(line * is_kept)
    print(dropped)
