"""Measure diversity in machine learning.

The public names are those in ``__all__`` here, and in ``diversa.kernels``, ``diversa.ensemble``
and ``diversa.sklearn``. The rest is internal.
"""

from diversa import ensemble, kernels
from diversa._errors import EstimateWarning, InputError, PrecisionWarning
from diversa.measures._hill import Partition, hill, partition
from diversa.measures._vendi import spectrum, vendi
from diversa.spectral._accumulator import Accumulator
from diversa.spectral._result import Spectrum

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "EstimateWarning",
    "InputError",
    "Partition",
    "PrecisionWarning",
    "Spectrum",
    "ensemble",
    "hill",
    "kernels",
    "partition",
    "spectrum",
    "vendi",
]
