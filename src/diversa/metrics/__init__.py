"""The measures of diversity and fidelity that Vendi scores are usually set beside.

All return plain numbers without gradients, and none holds an n x n matrix.
"""

from diversa.metrics._features import frechet_distance, inception_score, intdiv, mode_count, rankme
from diversa.metrics._precision_recall import (
    PRDC,
    PrecisionRecallCurve,
    prdc,
    precision_recall_curve,
)
from diversa.metrics._text import distinct_n, self_bleu

__all__ = [
    "PRDC",
    "PrecisionRecallCurve",
    "distinct_n",
    "frechet_distance",
    "inception_score",
    "intdiv",
    "mode_count",
    "prdc",
    "precision_recall_curve",
    "rankme",
    "self_bleu",
]
