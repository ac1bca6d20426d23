import json
from collections import Counter

import numpy as np
import pytest

import diversa as dv
from diversa.kernels import KMer
from diversa.kernels._kmer import CanonicalKMer

PROTEIN = "ACDEFGHIKLMNPQRSTVWY"


def family(letters, n, length, seed=0):
    """Mutated copies of three ancestors, cut to various lengths."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(list(letters), (3, length))[rng.integers(3, size=n)]
    rows = np.where(rng.random(rows.shape) < 0.03, rng.choice(list(letters), rows.shape), rows)
    return ["".join(row[: rng.integers(length // 2, length + 1)]) for row in rows]


def opposite(sequence):
    pairs = dict(zip("ACGTNRY", "TGCANYR", strict=True))
    return "".join(pairs[letter] for letter in reversed(sequence))


def by_counting(sequences, k, letters, spelt=str):
    counts = []
    for sequence in sequences:
        runs = [sequence[i : i + k] for i in range(len(sequence) - k + 1)]
        runs = [run for run in runs if set(run) <= set(letters)] or [sequence]
        counts.append(Counter(map(spelt, runs)))
    products = np.array([[sum(a[run] * b[run] for run in a) for b in counts] for a in counts])
    lengths = np.sqrt(products.diagonal())
    values = np.linalg.eigvalsh(products / np.outer(lengths, lengths) / len(sequences))
    values = values[values > 1e-13]
    return np.exp(-values @ np.log(values))


@pytest.mark.parametrize(
    ("letters", "k", "used"),
    [
        ("ACGT", None, 8),
        ("ACGT", 1, 1),
        ("ACGT", 15, 15),
        ("ACGT", 31, 31),
        (PROTEIN, None, 3),
        (PROTEIN, 14, 14),
    ],
)
def test_the_score_is_that_of_the_cosines_of_the_counts(letters, k, used):
    sequences = family(letters, 25, 90)
    sequences[3] = sequences[3][:20] + "X" + sequences[3][21:]
    sequences += ["AC", "AC", "CA", "", "XXXXXXXXXX"]
    spectrum = dv.spectrum(sequences, kernel=KMer(k))
    assert spectrum.kernel.k == used
    assert spectrum.vendi() == pytest.approx(by_counting(sequences, used, letters))


def test_case_gaps_and_uracil_change_nothing():
    sequences = family("ACGT", 12, 60)
    spelt = [s[:9].lower() + "-.-" + s[9:].replace("T", "U") + "\n" for s in sequences]
    assert dv.vendi(sequences + spelt, kernel="kmer") == pytest.approx(
        by_counting(sequences, 8, "ACGT")
    )


def test_a_run_of_unknown_bases_makes_no_two_reads_alike():
    reads = ["ACGTTGCAAC" + "N" * 40, "GGATCCTTAG" + "N" * 40]
    assert dv.vendi(reads, kernel="kmer") == pytest.approx(2)


@pytest.mark.parametrize("k", [8, 21])
def test_sequences_that_are_all_too_short_count_as_whole_words(k):
    assert dv.vendi(["ACG", "acg", "TT", "TT"], kernel=KMer(k)) == pytest.approx(2)


def test_compared_sets_share_one_k():
    sets = {"a": family(PROTEIN, 20, 40), "b": ["GATTACA", "CATTAGA"] * 10}
    result = json.loads(json.dumps(dv.compare(sets, kernel="kmer").to_dict()))
    assert result["kernel_options"] == {"k": 3, "alphabet": "protein"}


@pytest.mark.parametrize(
    ("sequences", "words"),
    [
        (["ACGTACGT", ">a1"], "row 1 .* holds '>'"),
        ([*family("ACGT", 9, 120), "MKVLE"], "row 9 .* no letter of a nucleotide"),
        ([*family(PROTEIN, 9, 120), "ACGT" * 15], "row 9 .* looks like DNA"),
        (["ACGT", None], "row 1 .* no text"),
    ],
)
def test_what_is_not_sequences_of_one_kind_is_refused(sequences, words):
    with pytest.raises(dv.InputError, match=words):
        dv.vendi(sequences, kernel="kmer")


def test_a_k_too_large_to_number_is_refused():
    with pytest.raises(dv.InputError, match="at most 14"):
        dv.vendi(family(PROTEIN, 3, 40), kernel=KMer(15))


def test_a_read_with_one_error_is_a_duplicate():
    read, other = family("ACGT", 1, 300)[0], family("ACGT", 1, 300, seed=1)[0]
    changed = read[:70] + ("A" if read[70] != "A" else "C") + read[71:]
    assert dv.duplicates([read, other, changed], kernel="kmer").keep.tolist() == [0, 1]


@pytest.mark.parametrize("k", [1, 4, 8, 15, 16, 31])
def test_canonical_k_mers_count_with_their_reverse_complements(k):
    reads = family("ACGT", 24, 90)
    reads[3] = reads[3][:20] + "N" + reads[3][21:]
    reads = [*reads[:12], *map(opposite, reads[12:]), "RNN", "NNY", "YNN"]
    expected = by_counting(reads, k, "ACGT", lambda run: min(run, opposite(run)))
    assert dv.vendi(reads, kernel=CanonicalKMer(k)) == pytest.approx(expected)


def test_by_default_the_strand_counts_in_rna_and_not_in_dna():
    dna = [read := family("ACGT", 1, 80)[0], opposite(read)]
    rna = [strand.replace("T", "U") for strand in dna]
    assert dv.vendi(dna) == pytest.approx(1)
    assert dv.vendi(rna) == dv.vendi(dna, kernel="kmer") == pytest.approx(2, abs=0.01)
    assert dv.vendi(rna, kernel=dv.spectrum(dna).kernel) == pytest.approx(1)
    assert dv.spectrum(family(PROTEIN, 5, 80)).kernel == KMer(3, "protein")


def test_a_reverse_complement_is_a_copy_only_on_request():
    dna = [read := family("ACGT", 1, 80)[0], opposite(read), read.lower()]
    assert dv.duplicates(dna).keep.tolist() == [0, 1]
    assert dv.duplicates(dna[1:2], against=dna[:1]).redundant == 0
    assert dv.duplicates(dna, threshold=0.99).keep.tolist() == [0]
    assert dv.duplicates(dna, kernel="canonical", threshold=1).keep.tolist() == [0]
