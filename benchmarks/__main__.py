import argparse
import os
import platform
from importlib.metadata import version

from threadpoolctl import threadpool_info

from benchmarks import (
    approximations,
    corpora,
    cosine,
    coverage,
    curating,
    duplicates,
    ensembles,
    explaining,
    gate,
    growth,
    monitor,
    overhead,
    p2b,
    raw,
    rbf,
    release,
    sampled,
    saturation,
    scale,
    selection,
    surveys,
    verdicts,
)
from benchmarks.measure import Missing, product_rate, show

CASES = {
    "cosine": cosine.in_memory,
    "stream": cosine.streaming,
    "readers": cosine.readers,
    "rbf": rbf.fashion,
    "passes": rbf.passes,
    "coverage": coverage.intervals,
    "coverage-rows": coverage.of_rows,
    "small": overhead.small_call,
    "import": overhead.import_time,
    "start-up": overhead.start_up,
    "duplicates": release.exact_duplicates,
    "duplicates-approximate": duplicates.approximate,
    "duplicates-large": duplicates.at_scale,
    "duplicates-crowds": duplicates.crowds,
    "corpus-dedup": corpora.dedup,
    "corpus-recall": corpora.recall,
    "corpus-leaks": corpora.leaks,
    "corpus-score": corpora.score,
    "corpus-tenfold": corpora.tenfold,
    "corpus-dask": corpora.cluster,
    "hill": growth.wide_table,
    "hill-intervals": surveys.intervals,
    "tenfold": growth.tenfold,
    "release": release.all_jobs,
    "pairwise": ensembles.pairwise,
    "decompose": ensembles.decompose,
    "weights": ensembles.weights,
    "monitor": monitor.overhead,
    "monitor-steps": monitor.steps,
    "monitor-memory": monitor.memory,
    "mlps": p2b.dense,
    "torchensemble": p2b.against_torchensemble,
    "lenets": p2b.convolutional,
    "ngram": raw.ngram,
    "texts": raw.many_texts,
    "tanimoto": raw.tanimoto,
    "bleu": raw.self_bleu,
    "prdc": raw.prdc,
    "embed": raw.embed,
    "images": raw.image_folder,
    "greedy": selection.against_brute_force,
    "baselines": selection.against_baselines,
    "pooled": selection.pooled,
    "pooled-score": selection.pooled_against_exact,
    "cover": curating.coverage,
    "cover-large": curating.coverage_at_scale,
    "cover-pooled": curating.coverage_pooled,
    "rerank": curating.rerank,
    "rewards": curating.rewards,
    "report": explaining.report,
    "large-report": explaining.large_report,
    "explain": explaining.growth,
    "verdicts": verdicts.verdicts,
    "verdicts-paired": verdicts.paired,
    "gate": gate.gate,
    "verdict-intervals": verdicts.intervals,
    "saturation": saturation.predictions,
    "drift": saturation.drift,
    "budget": scale.budget,
    "sampled": sampled.million,
    "sampled-errors": sampled.errors,
    "sampled-growth": sampled.growth,
    "sampled-rivals": sampled.rivals,
    "nystrom": scale.nystrom,
    "shards": scale.shards,
    "dask": scale.cluster,
    "approximations": approximations.errors,
    "rarity": approximations.rarity,
    "reweight": approximations.reweight,
}


def describe_machine() -> None:
    packages = ("diversa", "vendi-score", "numpy", "scipy")
    print(", ".join(f"{name} {version(name)}" for name in packages))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
    libraries = [lib for lib in threadpool_info() if lib["user_api"] == "blas"]
    blas = max(libraries, key=lambda lib: "numpy" in lib["filepath"])  # SciPy brings its own
    print(
        f"BLAS: {blas['internal_api']} {blas['version']}, kernel {blas.get('architecture')}, "
        f"{blas['num_threads']} threads"
    )
    if held := [name for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if name in os.environ]:
        print(f"{' and '.join(held)} may hold BLAS to a slower kernel than users get. Unset both.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    describe_machine()
    for name in names:
        print(f"\n{name}: {CASES[name].__doc__}", flush=True)
        show("a large float32 product, just before", 2 * product_rate() / 1e9, "GFLOP/s")
        try:
            CASES[name]()
        except Missing as reason:
            print(f"  skipped: {reason}")


if __name__ == "__main__":  # a cluster's workers import this file
    main()
