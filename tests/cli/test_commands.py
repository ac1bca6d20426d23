import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.kernels import RBF, Cosine, Laplacian


@pytest.fixture
def x(rng):
    return rng.normal(size=(60, 5)) + 1


@pytest.fixture
def npy(tmp_path):
    def save(array, name="x"):
        np.save(tmp_path / name, array)
        return tmp_path / f"{name}.npy"

    return save


class TestScore:
    def test_fashion_mnist(self, cli, shared):
        path = shared / "fashion-mnist/train-images-idx3-ubyte.gz"
        assert cli.score(path) == (60_000, pytest.approx(9.2149716291, abs=1e-10))

    def test_json_has_the_promised_keys_and_is_strict(self, cli, npy, digits):
        result = cli.json("score", npy(digits), "--q", 0, "--q", 1, "--q", "inf")
        facts = [result[key] for key in ("n_samples", "kernel", "method", "ceiling")]
        assert facts == [1797, "cosine", "covariance", 64]
        assert result["scores"][0] == {"q": 0, "vendi": 61, "exact": True, "low": 61, "high": 61}
        assert [row["q"] for row in result["scores"]] == [0, 1, "inf"]

    def test_the_table_shows_the_ceiling_and_an_estimates_interval(self, cli, npy, digits):
        assert cli.run("score", npy(digits)).stdout.split()[-3:] == ["1", "4.6776", "64"]
        options = ["--kernel", "rbf", "--method", "lanczos", "--q", 1, "--q", 2]
        lines = cli.run("score", npy(digits), *options).stdout.splitlines()
        assert "estimated" in lines[0]
        assert (lines[-2].split()[-2], lines[-1].split()[-1]) == ("to", "exact")

    @pytest.mark.parametrize(
        ("flags", "options"),
        [
            ("", {}),
            ("--q 0.5", {"q": 0.5}),
            ("--center", {"kernel": Cosine(center=True)}),
            ("--zero together --truncate 2", {"kernel": Cosine("together"), "truncate": 2}),
            ("--kernel rbf", {"kernel": RBF()}),
            ("--kernel laplacian --bandwidth 2", {"kernel": Laplacian(2)}),
            ("--method lanczos --rng 3", {"method": "lanczos", "rng": 3}),
        ],
    )
    def test_weighted_shards_give_the_librarys_score(self, cli, npy, x, rng, flags, options):
        w = rng.integers(0, 5, 60)
        shards = [npy(part, str(i)) for i, part in enumerate(np.split(x, [1, 25, 25]))]
        result = cli.score(*shards, "--weights", npy(w, "w"), *flags.split())
        assert result == (60, pytest.approx(dv.vendi(x, weights=w, **options)))

    def test_shards_are_matched_by_column_name(self, cli, oracle, x, tmp_path):
        frame = pd.DataFrame(x, columns=list("abcde")).assign(n=[1, 3] * 30)
        paths = [tmp_path / "0.csv", tmp_path / "1.parquet"]
        frame[:30].to_csv(paths[0])
        frame[30:].iloc[:, ::-1].to_parquet(paths[1])
        assert cli.cosine(*paths, "--weights", "n")[1] == pytest.approx(oracle(x, 1, frame.n))
        frame.rename(columns={"a": "z"}).to_parquet(paths[1])
        assert "columns differ" in cli.error("score", *paths)

    def test_a_precomputed_matrix_with_names(self, cli, tmp_path):
        (tmp_path / "k.csv").write_text(",a,b,c\na,1,.9,0\nb,.9,1,0\nc,0,0,1\n")
        result = cli.score(tmp_path / "k.csv", "--kernel", "precomputed")
        assert result == (3, pytest.approx(2.1573004834))

    @pytest.mark.parametrize("flags", ["", "--center", "--kernel rbf"])
    def test_a_bad_row_is_named_by_its_shard(self, cli, npy, x, flags):
        good = npy(x, "good")
        x[7, 1] = np.nan
        assert "bad.npy: row 7 " in cli.error("score", good, npy(x, "bad"), *flags.split())

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("missing.npy", "missing.npy: there is no such file"),
            ("{narrow}", "4 numbers, but earlier rows have 5"),
            ("--q -1", "q must be"),
            ("--kernel poly", "--kernel must be"),
            ("--bandwidth 2", "no bandwidth"),
            ("--kernel rbf --center", "cosine"),
            ("--q 0 --method lanczos", "--method covariance"),
            ("--weights {short}", "has 3 rows, and the input has 60"),
            ("--weights {negative}", "is negative"),
            ("--weights {zero}", "positive"),
        ],
    )
    def test_bad_input_exits_2_with_one_message(self, cli, npy, x, flags, message):
        arrays = {
            "narrow": x[:, 1:],
            "short": np.ones(3),
            "negative": -np.ones(60),
            "zero": [0] * 60,
        }
        flags = flags.format(**{name: npy(array, name) for name, array in arrays.items()})
        assert message in cli.error("score", npy(x), *flags.split())

    def test_a_real_process_reads_a_pipe_and_shows_progress_on_a_terminal(self):
        code = "import diversa.cli as c; c._output._PATIENCE = 0; c.main()"
        result = subprocess.run(
            [sys.executable, "-c", code, "score", "-"],
            input="1.5,0\n0,2\n",
            capture_output=True,
            text=True,
            env=os.environ | {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm"},
            check=True,
        )
        assert "2.0000" in result.stdout
        assert "Finding eigenvalues" in result.stderr


class TestHill:
    COUNTS = pd.DataFrame([[12, 3, 0, 0], [0, 0, 4, 4]], ["[red]north", "south"], list("abcd"))
    Z = pd.DataFrame(
        [[1, 0.7, 0, 0], [0.7, 1, 0.1, 0.3], [0, 0.1, 1, 0.9], [0, 0.3, 0.9, 1]],
        list("abcd"),
        list("abcd"),
    )

    def test_barro_colorado(self, cli, shared):
        result = cli.json("hill", shared / "bci.csv", "--q", 0, "--site-weights", "equal")
        assert (result["n_species"], result["sites"][0]) == (225, "plot1")
        assert result["scores"][0]["site_alpha"][:3] == [93, 84, 90]
        assert result["scores"][0]["beta"] == pytest.approx(2.478519, abs=1e-6)

    @pytest.mark.parametrize("counts", [COUNTS.to_csv(), COUNTS.T.to_csv(index_label="species")])
    @pytest.mark.parametrize(
        "z", [Z.loc[list("dbac"), list("cadb")].to_csv(), Z.to_csv(header=False, index=False)]
    )
    def test_a_similarity_is_matched_by_name_or_position(self, cli, tmp_path, counts, z):
        (tmp_path / "z.csv").write_text(z)
        result = cli.json("hill", "-", "--similarity", tmp_path / "z.csv", stdin=counts)
        expected = pytest.approx([0.669532, 0.375035], abs=1e-6)
        assert result["scores"][0]["representativeness"] == expected

    def test_site_names_are_printed_as_they_are(self, cli):
        assert "[red]north" in cli.run("hill", "-", stdin=self.COUNTS.to_csv()).stdout

    @pytest.mark.parametrize(
        "text", ["7\n3\n", "7,3\n", "kind,n\ncat,7\ndog,3\n", '{"a": 7, "b": 3}']
    )
    def test_one_community(self, cli, text):
        assert cli.run("hill", "-", stdin=text).stdout.split()[-1] == "1.8420"

    @pytest.mark.parametrize(
        "text",
        [
            '"","x"\n"1",7\n"2",3\n',
            ",0\n0,7\n1,3\n",
            "digit,count\n5,7\n2,3\n",
            "site,oak,ash,Total\na,4,1,5\nb,3,2,5\n",
            "quadrat,year,oak,ash\n1,2020,4,1\n2,2020,3,2\n",
            "at,oak,ash,All\na,4,1,5\nb,3,2,5\nAll,7,3,10\n",
            "OTU_ID,s1,s2,s3\no1,4,2,1\no2,1,1,1\n",
            "taxon,2001,2002\noak,4,3\nash,1,2\n",
        ],
    )
    def test_only_the_abundances_are_counted(self, cli, text):
        gamma = cli.json("hill", "-", stdin=text)["scores"][0]["gamma"]
        assert gamma == pytest.approx(dv.hill([7, 3]))

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("site,a,b\nx,0,0\ny,0,0\n", "is all zeros"),
            ("site,a,b\nx,5,2\ny,-1,3\n", "line 3 has a negative"),
            ("site,species,n\nx,a,5\nx,b,-2\ny,a,7\n", "line 3 has a negative"),
        ],
    )
    def test_bad_tables(self, cli, text, message):
        assert message in cli.error("hill", "-", stdin=text)


def test_the_demo_scores_each_digit_and_falls_as_classes_are_dropped(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reports, report = [], dv.report

    def first_report(*arguments, **options):
        """Both runs ask for the same one, and it is most of their work."""
        if not reports:
            reports.append(report(*arguments, **options))
        return reports[0]

    monkeypatch.setattr(dv, "report", first_report)
    result = cli.json("demo")
    assert [row["digit"] for row in result["digits"]] == list(range(10))
    assert (np.diff([row["vendi"] for row in result["dropping"]]) < 0).all()
    assert "4.6776" in cli.run("demo").stdout
