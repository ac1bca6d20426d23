"""Measure diversity in machine learning.

The public names are those in ``__all__`` here, and in the modules ``kernels``, ``metrics``,
``ensemble``, ``sklearn``, ``torch``, ``dask``, ``plot`` and ``compat``. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from diversa import kernels
from diversa._errors import CollapseWarning, EstimateWarning, InputError, PrecisionWarning
from diversa._locks import importing

if TYPE_CHECKING:
    from diversa import ensemble, metrics
    from diversa.curate._duplicates import Duplicates, duplicates
    from diversa.curate._saturation import Saturation, saturation
    from diversa.curate._selection import Selection, select
    from diversa.data.dataset._dataset import Dataset
    from diversa.data.dataset._read import read
    from diversa.explain._clusters import Clusters, clusters
    from diversa.explain._comparison import Comparison, compare
    from diversa.explain._groups import Groups, by_group
    from diversa.explain._modes import Modes, modes
    from diversa.explain._rarity import rarity
    from diversa.explain._reweighting import Reweighting, reweight
    from diversa.measures._hill import Partition, hill, partition
    from diversa.measures._relatives import conditional_vendi, information_vendi, quality_vendi
    from diversa.measures._vendi import spectrum, vendi
    from diversa.pages._report import Report, report
    from diversa.spectral._accumulator import Accumulator
    from diversa.spectral._result import Spectrum
    from diversa.storage._history import read_history

__version__ = "0.2.0"

__all__ = [
    "Accumulator",
    "Clusters",
    "CollapseWarning",
    "Comparison",
    "Dataset",
    "Duplicates",
    "EstimateWarning",
    "Groups",
    "InputError",
    "Modes",
    "Partition",
    "PrecisionWarning",
    "Report",
    "Reweighting",
    "Saturation",
    "Selection",
    "Spectrum",
    "by_group",
    "clusters",
    "compare",
    "conditional_vendi",
    "duplicates",
    "ensemble",
    "hill",
    "information_vendi",
    "kernels",
    "metrics",
    "modes",
    "partition",
    "quality_vendi",
    "rarity",
    "read",
    "read_history",
    "report",
    "reweight",
    "saturation",
    "select",
    "spectrum",
    "vendi",
]

# A module is loaded when one of its names is first used, so that a command starts quickly.
_PACKAGES = ("ensemble", "metrics", "plot")
_MODULES = {
    "curate._duplicates": ("Duplicates", "duplicates"),
    "curate._saturation": ("Saturation", "saturation"),
    "curate._selection": ("Selection", "select"),
    "data.dataset._dataset": ("Dataset",),
    "data.dataset._read": ("read",),
    "explain._clusters": ("Clusters", "clusters"),
    "explain._comparison": ("Comparison", "compare"),
    "explain._groups": ("Groups", "by_group"),
    "explain._modes": ("Modes", "modes"),
    "explain._rarity": ("rarity",),
    "explain._reweighting": ("Reweighting", "reweight"),
    "measures._hill": ("Partition", "hill", "partition"),
    "measures._relatives": ("conditional_vendi", "information_vendi", "quality_vendi"),
    "measures._vendi": ("spectrum", "vendi"),
    "pages._report": ("Report", "report"),
    "spectral._accumulator": ("Accumulator",),
    "spectral._result": ("Spectrum",),
    "storage._history": ("read_history",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a type checker would let every misspelt name pass

    def __getattr__(name: str) -> object:
        if name not in _PACKAGES and name not in _HOMES:
            raise AttributeError(f"module 'diversa' has no attribute {name!r}")
        with importing:
            module = import_module(f"diversa.{_HOMES.get(name, name)}")
        globals()[name] = module if name in _PACKAGES else getattr(module, name)
        return globals()[name]
