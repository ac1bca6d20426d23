"""Texts, molecules and images, and the baseline metrics."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.linalg
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

import diversa as dv
from benchmarks.measure import banking_texts, command, data_file, median_times, show, timed
from diversa.embed import _minilm

# The same command, with a stopwatch on the outermost call of any module.
_TIMED_MODEL = """
import sys, time, torch
from diversa.cli import app
call, depth, spent, first = torch.nn.Module.__call__, 0, 0.0, None
def timed(*args, **kwargs):
    global depth, spent, first
    depth, start = depth + 1, time.perf_counter()
    first = first or start
    result = call(*args, **kwargs)
    depth -= 1
    spent += (time.perf_counter() - start) * (not depth)
    return result
torch.nn.Module.__call__ = timed
app(sys.argv[1:], standalone_mode=False)
print(spent, time.perf_counter() - first)
"""

# The command, which after "general" runs the default text model as it does any other.
_EITHER_PATH = """
import sys
from diversa.cli import main
if sys.argv.pop(1) == "general":
    sys.modules["onnxruntime"] = None
main()
"""


def ngram() -> None:
    """banking77's 10,003 training texts, against all eigenvalues of the same kernel"""
    texts = banking_texts()
    split = CountVectorizer(token_pattern=r"\w+|[^\w\s]", lowercase=False).build_analyzer()
    matrix = np.zeros((len(texts), len(texts)))
    for n in (1, 2):
        grams = [
            [tuple(w[i : i + n]) for i in range(max(len(w) - n + 1, 1))] for w in map(split, texts)
        ]
        rows = normalize(CountVectorizer(analyzer=list).fit_transform(grams))
        matrix += (rows @ rows.T).toarray() / (2 * len(texts))
    dense, values = timed(lambda: scipy.linalg.eigvalsh(matrix))
    exact = np.exp(-values[values > 0] @ np.log(values[values > 0]))
    (ours,) = median_times(lambda: dv.spectrum(texts, kernel="ngram"))
    errors = [
        abs(dv.spectrum(texts, kernel="ngram", rng=seed).vendi() / exact - 1) for seed in range(10)
    ]
    show("diversa, from the strings", ours, "s")
    show("faster than the eigenvalues alone", dense / ours, "x", at_least=20)
    show("largest error over 10 seeds", 100 * max(errors), "%", at_most=0.5)


def many_texts() -> None:
    """the whole command on 200,000 texts of 250 to 350 words, from 50,000 words in 200 topics"""
    rng, ranks = np.random.default_rng(0), np.arange(1, 50_001)
    zipf = np.cumsum(1 / ranks) / np.sum(1 / ranks)
    words = np.array(["".join(chr(97 + int(d)) for d in str(rank)) for rank in ranks], object)
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "texts.txt")).open("w") as file:
            for topic in rng.integers(200, size=200_000):
                drawn = np.searchsorted(zipf, rng.random(rng.integers(250, 351)))
                drawn[::3] = (drawn[::3] + 241 * topic) % len(words)
                file.write(" ".join(words[drawn]) + "\n")
        seconds, peak, result = command("score", path, "--kernel", "ngram")
    (score,) = result["scores"]
    show(f"a score of {score['low']:,.0f} to {score['high']:,.0f}", seconds, "s", at_most=600)
    show("peak resident", peak / 1000, "GB", at_most=6)


def tanimoto() -> None:
    """the NCI molecules from their fingerprints, against get_tanimoto_K and score_K"""
    from rdkit import Chem, rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
    from vendi_score import molecule_utils, vendi

    with rdBase.BlockLogs():
        lines = data_file("nci-5k.smi").read_text().splitlines()
        molecules = [m for line in lines if (m := Chem.MolFromSmiles(line.split()[0]))]
        bits = GetMorganGenerator(radius=2, fpSize=1024).GetFingerprints(molecules)
        # Given these, the peer makes no fingerprints of its own.
        molecule_utils.GetMorganFingerprintAsBitVect = lambda given, *_, **__: given
        build, matrix = timed(lambda: molecule_utils.get_tanimoto_K(bits))
    solve, exact = timed(lambda: vendi.score_K(matrix))
    (ours,) = median_times(lambda: dv.spectrum(bits))
    errors = [abs(dv.spectrum(bits, rng=seed).vendi() / exact - 1) for seed in range(10)]
    show(f"diversa, {len(bits):,} molecules", ours, "s")
    show("faster than the peer", (build + solve) / ours, "x", at_least=10)
    show("faster than its score_K alone", solve / ours, "x")
    show("largest error over 10 seeds", 100 * max(errors), "%", at_most=0.5)


def self_bleu() -> None:
    """banking77 texts; NLTK's time grows as their square, so it gets only some of the work"""
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    def nltk(texts: list[list[str]], count: int) -> float:
        smooth = {"smoothing_function": SmoothingFunction().method1}
        return np.mean(
            [sentence_bleu(texts[:i] + texts[i + 1 :], texts[i], **smooth) for i in range(count)]
        )

    texts = [text.split() for text in banking_texts()[:3000]]
    (ours,) = median_times(lambda: dv.metrics.self_bleu(texts))
    part, _ = timed(lambda: nltk(texts, 100))
    show("diversa, 3,000 texts", ours * 1e3, "ms")
    show("faster than NLTK on just 100 of them against all", part / ours, "x", at_least=100)
    difference = abs(dv.metrics.self_bleu(texts[::10]) - nltk(texts[::10], 300))
    show("difference in the value, on 300 texts", difference * 1e15, "e-15")


def prdc() -> None:
    """10,000 against 10,000 Gaussian rows in float32, k = 5"""
    from prdc import compute_prdc

    for width in (64, 384, 2048):
        real, fake = np.random.default_rng(0).standard_normal((2, 10_000, width), np.float32)
        with contextlib.redirect_stdout(io.StringIO()):
            theirs, expected = timed(lambda: compute_prdc(real, fake, 5))  # noqa: B023
        ours, found = timed(lambda: dv.metrics.prdc(real, fake))  # noqa: B023
        show(f"{width} features: diversa", ours, "s")
        show("  faster than the package", theirs / ours, "x", at_least=3)
        show(
            "  largest difference", 1e4 * max(abs(found[k] - expected[k]) for k in expected), "e-4"
        )


def embed() -> None:
    """the whole command on banking77's 3,080 test texts, against using sentence-transformers"""
    texts = data_file("banking77/test.csv")
    # Some mirrors of the hub have the ONNX file only in the copy.
    models = {"direct": _minilm.COPY, "general": _minilm.NAME}
    with tempfile.TemporaryDirectory() as folder:

        def run(path: str) -> np.ndarray:
            output = Path(folder, f"{path}.npy")
            options = "--column", "text", "--embed", models[path], "--device", "cpu", "-o", output
            _run(_EITHER_PATH, path, "embed", texts, *options)
            return np.load(output).astype(float)

        cosines = np.sum(normalize(run("direct")) * normalize(run("general")), axis=1)
        direct, general = median_times(lambda: run("direct"), lambda: run("general"), rounds=3)
    show("all-MiniLM-L6-v2, on ONNX Runtime", direct, "s")
    show("through sentence-transformers", general, "s")
    show("share of that time", direct / general, "x", at_most=0.5)
    show("largest cosine distance between their rows", 1e12 * (1 - cosines.min()), "e-12")


def image_folder() -> None:
    """the whole command with DINOv2-small, on 640 JPEG files of 500 x 375"""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for i in range(640):
            coarse = Image.fromarray(rng.integers(256, size=(94, 125, 3), dtype=np.uint8))
            coarse.resize((500, 375)).save(Path(folder, f"{i}.jpg"), quality=90)
        seconds, lines = _run(_TIMED_MODEL, "score", folder, "--embed", "facebook/dinov2-small")
    spent, working = map(float, lines[-1].split())
    show("time", seconds, "s")
    show("in the model, start-up included", 100 * spent / seconds, "%", at_least=85)
    show("in the model, from its first batch on", 100 * spent / working, "%", at_least=85)


def _run(code: str, *arguments: object) -> tuple[float, list[str]]:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)
    return time.perf_counter() - start, output.splitlines()
