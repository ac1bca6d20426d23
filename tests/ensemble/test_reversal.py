"""Classes that are named in the reverse order."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from diversa import InputError, ensemble


def binary(skills, n=100):
    y = np.arange(n) % 2
    return expit(np.outer(skills, y - 0.5) + np.random.default_rng(0).normal(size=(2, n))), y


@pytest.mark.parametrize("options", [[], ["--metric", "roc_auc"]])
def test_the_command_gives_the_order_that_fits(cli, tmp_path, options):
    (a, b), y = binary([3, 3])
    table = pd.DataFrame({"a": a, "b": b, "label": np.array(["well", "ill"])[y]})
    table.to_csv(tmp_path / "p.csv", index=False)
    command = "ensemble", tmp_path / "p.csv", "--labels", "label", "--classes"
    assert "Pass --classes well,ill" in cli.error(*command, "ill,well", *options)
    assert cli.json(*command, "well,ill")["n_samples"] == 100


def test_of_more_classes_only_the_reverse_order_is_called_so():
    y = np.arange(90) % 3
    p = softmax(4 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(2, 90, 3)), axis=2)
    with pytest.raises(InputError, match=r"reverse order.* classes=\[0, 1, 2\]"):
        ensemble.fit(p, y, classes=[2, 1, 0])
    ensemble.fit(p, y, classes=[1, 2, 0])


@pytest.mark.parametrize(("skills", "n"), [([-3, 3], 100), ([0, 0], 100), ([-3, -3], 10)])
def test_one_bad_member_or_bad_luck_is_no_reversal(skills, n):
    ensemble.fit(*binary(skills, n), loss="cross_entropy")
