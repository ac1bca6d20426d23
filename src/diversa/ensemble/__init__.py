"""Combine an ensemble's predictions for a metric, and explain its diversity and guarantees.

The decomposition is that of Ortega, Cabañas and Masegosa, "Diversity and Generalization in Neural
Network Ensembles" (AISTATS 2022).
"""

from diversa.ensemble._certificate import Certificate, certify
from diversa.ensemble._combiner import Combiner, load
from diversa.ensemble._combining import combine, fit_weights, prune
from diversa.ensemble._decomposition import Decomposition, decompose
from diversa.ensemble._estimators import predictions
from diversa.ensemble._fit import fit
from diversa.ensemble._pairwise import disagreement, pairwise
from diversa.ensemble._sizes import SizeCurve, size_curve
from diversa.ensemble._validation import CrossValidation, cross_validate
from diversa.ensemble.files._predictions import Predictions
from diversa.ensemble.files._reading import read

__all__ = [
    "Certificate",
    "Combiner",
    "CrossValidation",
    "Decomposition",
    "Predictions",
    "SizeCurve",
    "certify",
    "combine",
    "cross_validate",
    "decompose",
    "disagreement",
    "fit",
    "fit_weights",
    "load",
    "pairwise",
    "predictions",
    "prune",
    "read",
    "size_curve",
]
