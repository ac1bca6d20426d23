"""Does a kernel's score of a few answers agree with people? ``python -m experiments.meaning DATA``

The sets of five are the conTest of Tevet and Berant (2021). The groups of ten are NoveltyBench's
(Zhang and others, 2025), whose kinds are model-labelled. Every other prompt of each file, from the
first, is in the half that the kernel's models and constants were chosen on.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, spearmanr

import diversa as dv
from experiments.data import existing

KERNELS = ("words", "meaning")


def halves(prompts: pd.Series) -> np.ndarray:
    return np.where(pd.factorize(prompts)[0] % 2, "held out", "chosen on")


def lead(ours: np.ndarray, theirs: np.ndarray, truth: np.ndarray) -> float:
    return spearmanr(ours, truth).statistic - spearmanr(theirs, truth).statistic


def people(path: Path, rows: int | None) -> pd.DataFrame:
    """Spearman's correlation with whether a set was written to be diverse."""
    sets = pd.read_csv(existing(path), keep_default_na=False, nrows=rows)
    answers = sets.filter(like="resp_").to_numpy().tolist()
    for kernel in KERNELS:
        sets[kernel] = [dv.vendi(five, kernel=kernel) for five in answers]
    lines = {}
    for half, part in [*sets.groupby(halves(sets["context"])), ("all", sets)]:
        scores = part[[*KERNELS, "sentbert", "rating"]]
        columns = [part[name] for name in ("meaning", "sentbert", "diverse")]
        found = bootstrap(columns, lead, paired=True, n_resamples=999, method="basic", rng=0)
        low, high = found.confidence_interval
        correlations = scores.corrwith(part["diverse"], method="spearman").to_dict()
        lines[path.stem, half] = correlations | {"lead from": low, "to": high, "sets": len(part)}
    return pd.DataFrame(lines).T


def kinds(path: Path, rows: int | None) -> pd.DataFrame:
    """Each prompt's score, against the effective number of its kinds."""
    answers = pd.read_json(existing(path), lines=True, nrows=rows and 2 * rows)
    prompts = answers.groupby("prompt", sort=False)
    truth = prompts["kind"].agg(lambda kinds: dv.hill(kinds.value_counts().to_numpy()))
    lines = {}
    for kernel in KERNELS:
        scores = prompts["text"].agg(lambda texts, k=kernel: dv.vendi(list(texts), kernel=k))
        for half, part in scores.groupby(halves(scores.index)):
            of_one = part[truth < 1.001]
            lines[kernel, half] = {
                "correlation": part.corr(truth, method="spearman"),
                "mean log error": np.log(part / truth).abs().mean(),
                "one kind: mean": of_one.mean(),
                "most": of_one.max(),
            }
    return pd.DataFrame(lines).T


def seconds(paths: list[Path], count: int) -> float:
    """For this many sets, in a call each, once the models are loaded."""
    sets = pd.concat([pd.read_csv(path, keep_default_na=False) for path in paths])
    answers = sets.filter(like="resp_").sample(count, replace=True, random_state=0)
    dv.vendi(["yes", "yes, it is"], kernel="meaning")
    start = time.perf_counter()
    for five in answers.to_numpy().tolist():
        dv.vendi(five, kernel="meaning")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    rows, count = (20, 10) if options.quick else (None, 1000)
    paths = [options.data / f"text-diversity/{name}.csv" for name in ("story", "resp", "prompt")]
    print(pd.concat([people(path, rows) for path in paths]).round(3).to_string())
    print(kinds(options.data / "generations.jsonl", rows).round(2).to_string())
    print(f"{count:,} sets of five take {seconds(paths, count):.0f} s")


if __name__ == "__main__":
    main()
