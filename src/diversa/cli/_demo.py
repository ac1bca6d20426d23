"""``diversa demo``."""

from typing import Annotated

import numpy as np
import typer

import diversa as dv
from diversa._core._display import figure
from diversa.cli import _options, _output
from diversa.pages._report import with_notes

# The score grows with the number of samples, so every set has this many. The rarest digit has 174.
SET_SIZE = 170
DRAWS = 60


def demo(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PAGE.html", help="The report to write.")
    ] = "diversa-demo.html",
    as_json: _options.Json = False,
) -> None:
    """Score scikit-learn's handwritten digits, and write a report on them, offline."""
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)

    def mean_score(choices: list[np.ndarray]) -> float:
        pools = (images[np.isin(digits, classes)] for classes in choices)
        return float(
            np.mean([dv.vendi(rng.choice(pool, SET_SIZE, replace=False)) for pool in pools])
        )

    with _output.running():
        _options.check_page(output, [], "-o")
        title = "handwritten digits, by Alpaydin and Kaynak, as scikit-learn ships them"
        report = dv.report(images.reshape(-1, 8, 8), groups=digits)
        with_notes(report, [], title=title).save(output)
        spectrum = dv.spectrum(images)
        result = spectrum.to_dict() | {"output": output}
        each = {digit: mean_score([np.array(digit)] * DRAWS) for digit in range(10)}
        orders = [rng.permutation(10) for _ in range(DRAWS)]
        kept = {k: mean_score([order[:k] for order in orders]) for k in range(10, 0, -1)}
    if as_json:
        _output.print_json(
            result
            | {
                "set_size": SET_SIZE,
                "digits": [{"digit": digit, "vendi": score} for digit, score in each.items()],
                "dropping": [{"classes": count, "vendi": score} for count, score in kept.items()],
            }
        )
        return
    whole = figure(spectrum.vendi())
    _output.say(
        f"scikit-learn's digits (Alpaydin and Kaynak): {len(images):,} images of 8 x 8 pixels."
    )
    _output.say(f"Their cosine Vendi score is {whole}, of a possible {result['ceiling']}.")
    _output.say(f"Each score below is the mean over {DRAWS} random sets of {SET_SIZE} images.")
    _chart("Some digits are written in more ways than others:", "digit", each)
    _chart("The score falls as classes are dropped at random:", "classes kept", kept)
    _output.say()
    _output.say(f"Open {output} to see the clusters, the outliers and the duplicates.")
    _output.say("Next, try your own data: diversa report embeddings.npy -o report.html")


def _chart(title: str, heading: str, scores: dict[int, float]) -> None:
    _output.say()
    _output.say(title)
    _output.say()
    rows = ([str(k), figure(v), "#" * round(8 * v)] for k, v in scores.items())
    _output.print_table([heading, "Vendi score", ""], rows)
