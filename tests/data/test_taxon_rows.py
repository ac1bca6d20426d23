"""Abundances with a row per taxon, per site and taxon, or per individual."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diversa as dv


def hill(counts):
    p = np.array([c for c in counts if c]) / sum(counts)
    return np.exp(-p @ np.log(p))


def tsv(*rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def kraken(una=400, minimizers=False, unclassified=100):
    """The first species has a strain, and 50 reads stop at its genus."""
    rows = [
        (unclassified, unclassified, "U", 0, "unclassified"),
        (una + 550, 0, "R", 1, "root"),
        (una + 550, 0, "R1", 131567, "  cellular organisms"),
        (una + 550, 0, "D", 2, "    Bacteria"),
        (una + 350, 50, "G", 9010, "      Alpha"),
        (una, una - 90, "S", 9011, "        Alpha una"),
        (90, 90, "S1", 9013, "          Alpha una K-12"),
        (300, 300, "S", 9012, "        Alpha duo"),
        (200, 0, "G", 9020, "      Beta"),
        (200, 0, "G1", 9022, "        Beta"),
        (200, 200, "S", 9021, "          Beta tres"),
    ]
    total = una + 550 + unclassified
    return tsv(
        *(
            (f"{100 * n / total:6.2f}", n, own, *[i * 977, i * 31][: 2 * minimizers], *rest)
            for i, (n, own, *rest) in enumerate(rows)
        )
    )


def kaiju(file, una=400):
    rows = [(una, 9011, "Alpha una"), (300, 9412, "Alpha duo"), (200, 9021, "Beta tres")]
    rows += [(9, 10239, "Viruses"), (70, "NA", "cannot be assigned to a (non-viral) species")]
    rows += [(5, "NA", "belong to a (non-viral) species with less than 1% of all reads")]
    rows += [(610, "NA", "unclassified")]
    return tsv(*((file, f"{100 * row[0] / (una + 1194):.6f}", *row) for row in rows))


KAIJU = "file\tpercent\treads\ttaxon_id\ttaxon_name\n"
BRACKEN = """\
name,taxonomy_id,taxonomy_lvl,kraken_assigned_reads,added_reads,new_est_reads,fraction_total_reads
Alpha una,9011,S,100,300,400,0.44444
Alpha duo,9412,S,290,10,300,0.33333
Beta tres,9021,S,200,0,200,0.22222
""".replace(",", "\t")
CLADES = [
    ("UNCLASSIFIED", "-1", 10.0, 20.0),
    ("k__B", "2", 90.0, 80.0),
    ("k__B|g__Alpha", "2|10", 70.0, 60.0),
    ("k__B|g__Beta", "2|20", 20.0, 20.0),
    ("k__B|g__Alpha|s__una", "2|10|11", 40.0, 30.0),
    ("k__B|g__Alpha|s__duo", "2|10|12", 30.0, 30.0),
    ("k__B|g__Beta|s__tres", "2|20|21", 20.0, 20.0),
    ("k__B|g__Alpha|s__una|t__SGB1", "2|10|11|", 25.0, 30.0),
    ("k__B|g__Alpha|s__una|t__SGB2", "2|10|11|", 15.0, 0.0),
]
PROFILE = "#mpa_vJan21\n#/bin/metaphlan a.fq,b.fq --input_type fastq\n#9 reads processed\n"
PROFILE += "#SampleID\tMetaphlan_Analysis\n"
CLADE = "#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species\n"
ANIMALS = ["Parus major"] * 4 + ["Parus ater"] * 3 + ["Sitta europaea"] * 2

ONE_SITE = {
    "kraken": kraken(),
    "kraken with minimizers": kraken(minimizers=True),
    "kraken with next to nothing classified": kraken(unclassified=10**9),
    "kaiju": KAIJU + kaiju("pond.out"),
    "bracken": BRACKEN,
    "metaphlan": PROFILE + CLADE + tsv(*((*row[:3], "") for row in CLADES)),
    "metaphlan 2": "#SampleID\tMetaphlan2_Analysis\n" + tsv(*(row[:3:2] for row in CLADES)),
    "only species": CLADE
    + tsv(*((f"k__B|p__P|g__G|s__{n}", "2|901|||||", n / 9, "") for n in (4, 3, 2))),
    "lineages without prefixes": "taxon,n\nB,9\nB;A,7\nB;A;x,4\nB;A;y,3\nB;C,2\n",
    "a total on top": "species,count\nTotal,9\noak,4\nash,3\nelm,2\nUnknown,5\n",
    "percentages": "species,trees,%\noak,4,44.44\nash,3,33.33\nelm,2,22.22\n",
    "epithets": "genus,species,count\nQuercus,alba,4\nBetula,alba,3\nQuercus,rubra,2\n",
    "repeats": "family,species,count\nF,oak,1\nO,ash,3\nU,elm,2\nF,oak,3\n",
    "counts that look like ids": "species,no\noak,4\nash,3\nelm,2\n",
    "genres": "genre,count\nComedy,3\nComedy|Drama,4\nDrama,2\n",
    "short lineages": "taxon,count\nk__B,2\nk__B;p__F,3\nk__B;p__P,4\n",
    "words": "word,count\nother,4\nall,3\nunknown,2\n",
    "animals": "species\n" + "\n".join(ANIMALS) + "\n",
    "ringed animals": "ring,species\n" + "".join(f"R{i},{a}\n" for i, a in enumerate(ANIMALS)),
}
TWO_SITES = {
    "kaiju": KAIJU + kaiju("a") + kaiju("b", 300),
    "merged metaphlan 3": "#mpa_v30\nclade_name\tNCBI_tax_id\ta\tb\n" + tsv(*CLADES),
    "merged metaphlan 4": "#mpa_vJan21\nclade_name\ta\tb\n"
    + tsv(*((name, a, b) for name, _, a, b in CLADES)),
    "clades as columns": tsv(
        *zip(("site", "a", "b"), *(r[:1] + r[2:] for r in CLADES), strict=True)
    ),
    "merged bracken": "name,taxonomy_id,taxonomy_lvl,a_num,a_frac,b_num,b_frac\n"
    "x,11,S,4,0.44444,3,0.375\ny,15,S,3,0.33333,3,0.375\nz,12,S,2,0.22222,2,0.25\n",
    "subtotals": "site,species,n\na,x,4\na,y,3\na,z,2\na,Total,9\nb,x,3\nb,y,3\nb,z,2\nb,Total,8\n",
    "any headings": "lake,fish,caught\na,x,4\na,y,3\na,z,2\nb,x,3\nb,y,3\nb,z,2\n",
    "numbers only": "plot,species,count\n1,7,4\n1,8,3\n1,5,2\n2,7,3\n2,8,3\n2,5,2\n",
    "families first": "family,species,a,b\nF,x,4,3\nF,y,3,3\nG,z,2,2\n",
    "a column of richness": "lake,x,y,z,species\na,4,3,2,3\nb,3,3,2,3\n",
    "a rank of sites": "lake,rank,x,y,z\na,high,4,3,2\nb,low,3,3,2\n",
    "a host": "sample,species,x,y,z\na,cod,4,3,2\nb,cod,3,3,2\n",
}


@pytest.fixture
def file(tmp_path):
    def write(content, name="table.txt"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ONE_SITE)
def test_only_the_species_of_one_site_count(file, cli, name):
    result = cli.json("hill", path := file(ONE_SITE[name]))
    assert (result["n_sites"], result["n_species"]) == (1, 3)
    assert result["scores"][0]["gamma"] == pytest.approx(hill([4, 3, 2]))
    assert dv.hill(dv.read(path)) == pytest.approx([hill([4, 3, 2])])


@pytest.mark.parametrize("name", TWO_SITES)
def test_sites_are_told_apart(file, name):
    data = dv.read(file(TWO_SITES[name]), kind="abundance")
    assert dv.hill(data) == pytest.approx([hill([4, 3, 2]), hill([3, 3, 2])])


def test_rows_that_are_left_out_are_named(file):
    notes = "\n".join(dv.read(file(kraken()), kind="abundance").notes)
    assert "2 rows as no taxon: unclassified, root" in notes
    assert "6 rows as not of the rank S: cellular organisms, Bacteria, Alpha," in notes


def test_the_counts_can_be_chosen(file):
    data = dv.read(file(BRACKEN), kind="abundance", column="kraken_assigned_reads")
    assert data.samples.tolist() == [[100, 290, 200]]


def test_each_file_is_a_site(file, cli):
    file(kraken(), "a.report")
    result = cli.json("hill", file(kraken(300), "b.report").with_name("*.report"))
    assert [Path(site).name for site in result["sites"]] == ["a.report", "b.report"]
    assert result["scores"][0]["site_hill"] == pytest.approx([hill([4, 3, 2]), hill([3, 3, 2])])


def test_files_with_other_columns_are_refused(file, cli):
    file(kraken(), "a.report")
    pattern = file(kraken(minimizers=True), "b.report").with_name("*.report")
    assert "columns differ" in cli.error("hill", pattern)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "xlsx", "frame"])
@pytest.mark.parametrize("has_counts", [True, False])
def test_records_agree_with_a_pivot_table(tmp_path, rng, suffix, has_counts):
    frame = pd.DataFrame(
        {
            "year": rng.integers(2020, 2023, 900),
            "plot": rng.integers(1, 6, 900),
            "species": [f"Carex sp. {i}" for i in rng.geometric(0.1, 900)],
            "count": rng.integers(0, 9, 900) if has_counts else 1,
        }
    )
    pivot = frame.pivot_table("count", "plot", "species", "sum", fill_value=0, sort=False)
    frame = frame if has_counts else frame.drop(columns="count")
    source = frame if suffix == "frame" else tmp_path / f"survey.{suffix}"
    if suffix == "jsonl":
        frame.to_json(source, orient="records", lines=True)
    elif suffix != "frame":
        getattr(frame, "to_" + suffix.replace("xlsx", "excel"))(source, index=False)
    found = dv.partition(dv.read(source)).to_frame().set_index("site")["site_alpha"]
    assert found.to_dict() == pytest.approx({str(s): hill(row) for s, row in pivot.iterrows()})


PENGUINS = "species,island,mass\nx,a,31\nx,a,35\ny,a,50\nx,b,33\ny,b,52\n"


@pytest.mark.parametrize(
    ("content", "cause", "options", "counts"),
    [
        (PENGUINS, "by: island", "--exclude island --column species", [[3, 2]]),
        (PENGUINS, "by: island", "--column island --column species", [[2, 1], [1, 1]]),
        ("species,mass\nx,3\nx,5\ny,4\n", "--column 'species'", "--column species", [[2, 1]]),
        ("species,mass\nx,3\nx,5\ny,4\n", "may be in: mass", "--column mass", [[8, 4]]),
        ("species,count,mass\nx,3,9\ny,4,1\n", "count, mass", "--column count", [[3, 4]]),
        ("species,seen\ntit,x\njay,x\n", "no counts", "--column species", [[1, 1]]),
        ("bird\ntit\njay\njay\n", "--column", "--column bird", [[1, 2]]),
        (
            "site,species,n\na,x,1\n,y,2\nb,y,4\n",
            "line 3 has no 'site'",
            "--exclude site",
            [[1, 6]],
        ),
    ],
)
def test_a_question_gives_options_that_work(file, cli, content, cause, options, counts):
    path = file(content)
    assert cause in cli.error("hill", path)
    (scores,) = cli.json("hill", path, *options.split())["scores"]
    assert scores["site_hill"] == pytest.approx(list(map(hill, counts)))


def test_one_column_beside_the_names_of_sites_is_one_species(file):
    data = dv.read(file("quadrat,Quercus robur\nq1,4\nq2,0\nq3,2\n"), kind="abundance")
    assert data.samples.tolist() == [[4], [0], [2]]


def test_many_sites_and_taxa_stay_sparse(file):
    size = 4000
    rows = "".join(f"s{i},t{i + j},2\n" for i in range(size) for j in range(2))
    data = dv.read(file("site,species,count\n" + rows), kind="abundance")
    dv.hill(dv.read(file(TWO_SITES["subtotals"], "imports.csv")))
    tracemalloc.start()
    numbers = dv.hill(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert numbers == pytest.approx([2] * size)
    assert peak < 8 * size**2 / 5


@pytest.mark.parametrize(
    "content",
    ["species,count\noak,many\nash,3\nelm,2\n", "lake,fish,n\na,cod,#DIV/0!\na,eel,3\nb,cod,2\n"],
)
def test_a_bad_first_count_is_no_header(file, cli, content):
    assert "line 2, column" in cli.error("hill", file(content))


def test_an_empty_column_of_species_is_refused(file, cli):
    assert "no species" in cli.error("hill", file("site,observer,species,n\na,Al,,4\na,Bo,,3\n"))


def test_names_that_differ_only_in_case_are_noted(file):
    data = dv.read(file("species,count\nParus major,4\nparus major,3\n"), kind="abundance")
    assert "'Parus major' and 'parus major' count as two" in "".join(data.notes)
