"""Sequences, and the tables of QIIME, mothur and field surveys."""

import json

import numpy as np
import pytest

import diversa as dv

COUNTS = np.array([[30, 10, 0, 4], [0, 20, 12, 0], [5, 0, 9, 40]])
SEQUENCES = ["ACGTACGTTT", "GGGCCCATAT", "ACGTACGTTA"]


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.tsv"):
        (path := tmp_path / name).write_bytes(content.encode("latin-1"))
        return path

    return write


def table(header, rows, before=lambda i: [], after=lambda i: []):
    lines = ([*before(i), *row, *after(i)] for i, row in enumerate(rows))
    return "".join("\t".join(map(str, line)) + "\n" for line in [header.split(","), *lines])


def sites(names="", cells=lambda i: []):
    return table("site,oak,ash,elm,yew" + names, COUNTS, lambda i: [f"S{i}"], cells)


OTUS = "Otu001,Otu002,Otu003,Otu004"
TABLES = {
    "biom convert": "# Constructed from biom file\n"
    + table("#OTU ID,a,b,c", COUNTS.T.astype(float), lambda i: [f"{i + 10:032x}"]),
    "repeated lineages": table(
        "#OTU ID,a,b,c,taxonomy", COUNTS.T, lambda i: [i * 7], lambda i: ["k__Bacteria; p__X"]
    ),
    "numbered samples": table("#OTU ID,1,2,3", COUNTS.T, lambda i: [f"x{i}"]),
    "dada2": table(",a,b,c", COUNTS.T, lambda i: ["ACGT"[i] * 40]),
    "unnamed ids": table("id,a,b,c", COUNTS.T, lambda i: [f"ASV_{i}"]),
    "shared": table(f"label,Group,numOtus,{OTUS}", COUNTS, lambda i: [0.03, f"F{i}", 4]),
    "count table": table(
        "Representative_Sequence,total,a,b,c", COUNTS.T, lambda i: [f"M_{i}", COUNTS[:, i].sum()]
    ),
    "habitat": sites(",Long,Depth (m),soil_pH,meanTemperature", lambda i: [-1.5, 9, 6, 14 + i]),
    "a total": sites() + "Total\t35\t30\t21\t44\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_have_the_counts(file, name):
    np.testing.assert_array_equal(dv.read(file(TABLES[name]), kind="abundance").samples, COUNTS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (sites(",wetness", lambda i: [0.25 + i]), "may describe the sites: wetness"),
        (table(f"index,{OTUS},visit", COUNTS, lambda i: [f"S{i}"], lambda i: [7]), "sites: visit"),
        (table(f"label,Group,numOtus,{OTUS}", COUNTS, lambda i: [i, "F", 4]), "one label"),
        (table("taxlevel,taxon,a,b,c", COUNTS.T, lambda i: [i, f"t{i}"]), "one rank"),
        ("#Compressed Format: groupIndex,abundance\n#1,a\nseq\t3\t1,3\n", "compress=f"),
    ],
)
def test_a_doubtful_table_is_a_question(cli, file, content, cause):
    assert cause in cli.error("hill", file(content))


def test_species_named_like_measures_stay(file):
    names = "site,Long-tailed tit,Alpine swift,Day gecko,Phlox"
    assert dv.read(
        file(table(names, COUNTS, lambda i: [f"S{i}"])), kind="abundance"
    ).samples.shape == (3, 4)
    everything = dv.read(
        file(sites(",pH", lambda i: [5.5])), kind="abundance", column=["pH", "oak"]
    )
    assert everything.samples.shape == (3, 2)


def test_a_dense_biom_table(file):
    axes = {"rows": [{"id": i} for i in "wxyz"], "columns": [{"id": i} for i in "abc"]}
    path = file(json.dumps({"matrix_type": "dense", "data": COUNTS.T.tolist(), **axes}), "t.json")
    np.testing.assert_array_equal(dv.read(path, kind="abundance").samples.toarray(), COUNTS)


def test_a_biom_table_with_more_counts_than_taxa(cli, file):
    axes = {"rows": [{"id": "w"}], "columns": [{"id": i} for i in "abc"]}
    path = file(json.dumps({"matrix_type": "dense", "data": COUNTS.T.tolist(), **axes}), "t.json")
    assert "damaged" in cli.error("hill", path)


def test_biom_in_hdf5_names_the_converter(cli, file):
    assert "biom convert -i" in cli.error("hill", file("\x89HDF\r\n\x1a\n" + "\0" * 99, "t.biom"))


RECORDS = {
    "a.fasta": [f">s{i} a gene\n{s[:4]}\n{s[4:]}\n" for i, s in enumerate(SEQUENCES)],
    "windows.txt": [f">s{i}\r\n{s}\r\n" for i, s in enumerate(SEQUENCES)],
    "a.fastq": [f"@r{i}\n{s}\n+\n{'@' * len(s)}\n" for i, s in enumerate(SEQUENCES)],
    "reads": [f"@r{i} 1:N\n{s}\n+r{i}\n{'>' * len(s)}\n" for i, s in enumerate(SEQUENCES)],
}


@pytest.mark.parametrize("name", RECORDS)
def test_sequences_are_read_and_written_whole(file, name, tmp_path):
    data = dv.read(file("".join(RECORDS[name]), name))
    assert (data.kind, data.samples) == ("sequences", SEQUENCES)
    data.take([2, 0]).write(tmp_path / "picks")
    assert (tmp_path / "picks").read_bytes().decode() == RECORDS[name][2] + RECORDS[name][0]


def test_a_cut_fastq_file_is_an_error(cli, file):
    assert "line 9" in cli.error("score", file("".join(RECORDS["a.fastq"])[:-4], "a.fq"))


def test_sequences_in_a_column_are_known_by_their_letters(cli, file):
    path = file(
        "id,sequence\n" + "".join(f"s{i},{s * 3}\n" for i, s in enumerate(SEQUENCES)), "a.csv"
    )
    assert dv.read(path, kind="sequences").samples == [s * 3 for s in SEQUENCES]
    assert cli.json("score", path)["kernel"] == "canonical"
    assert cli.json("score", path, "--kind", "text")["kernel"] == "words"
