"""The pages of the metrics that set generated samples against real ones."""

from matplotlib.axes import Axes

from diversa._printing import Table, figure, rounded
from diversa.metrics import PRDC, PrecisionRecallCurve
from diversa.pages._page import Page, Section, drawn
from diversa.plot._canvas import panel


def prdc_page(result: PRDC) -> Page:
    finding = (
        f"{result.precision:.0%} of the generated samples look real, and they cover "
        f"{result.recall:.0%} of the real ones."
    )
    facts = (
        "Those are precision and recall. A sample's ball reaches to its k-th nearest neighbour in "
        "its own set."
    )
    meanings = {
        "precision": "the share of generated samples inside a real sample's ball",
        "recall": "the share of real samples inside a generated sample's ball",
        "density": "the mean number of real balls that hold a generated sample, over k",
        "coverage": "the share of real balls that hold a generated sample",
    }
    rows = [[name, figure(result[name]), meaning] for name, meaning in meanings.items()]
    section = Section(
        "Fidelity and variety",
        "An outlier's large ball can raise precision and recall. It affects density and coverage "
        "less.",
        tables=[Table("", ["metric", "value", ""], rows)],
    )
    return Page("precision and recall", finding, facts, [section])


def curve_page(curve: PrecisionRecallCurve) -> Page:
    def draw(ax: Axes) -> None:
        panel(ax).plot(curve.recall, curve.precision)
        ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))

    finding = (
        f"The generated samples score {rounded(curve.f1_8)} for looking real, and "
        f"{rounded(curve.f8)} for covering the real ones."
    )
    facts = "Those are the curve's highest F scores. Both are 1 if the distributions are the same."
    rows = [
        ["f1_8", figure(curve.f1_8), "beta = 1/8, which is mostly precision"],
        ["f8", figure(curve.f8), "beta = 8, which is mostly recall"],
    ]
    section = Section(
        "Precision against recall",
        "A curve that stays low shows unrealistic samples. One that ends early shows lost kinds.",
        drawn(draw, "Precision by recall"),
        [Table("", ["F score", "value", ""], rows)],
    )
    return Page("precision and recall", finding, facts, [section])
