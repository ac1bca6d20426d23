from . import ensemble, kernels, metrics, plot
from ._core._errors import CollapseWarning, EstimateWarning, InputError, PrecisionWarning
from .curate._saturation import Saturation, saturation
from .curate.duplicates._find import duplicates
from .curate.duplicates._result import Duplicates
from .curate.selection._select import Selection, select
from .data.dataset._dataset import Dataset, read
from .explain._clusters import Clusters, clusters
from .explain._comparison import compare
from .explain._groups import Groups, by_group
from .explain._modes import Modes, modes
from .explain._rarity import rarity
from .explain._reweighting import Reweighting, reweight
from .explain._verdict import Comparison
from .measures._estimate import HillEstimate, hill_estimate
from .measures._hill import Partition, hill, partition
from .measures._relatives import conditional_vendi, information_vendi, quality_vendi
from .measures._vendi import spectrum, vendi
from .pages._report import Report, report
from .spectral._accumulator import Accumulator
from .spectral._result import Spectrum
from .storage._history import read_history

__version__: str

__all__ = [
    "Accumulator",
    "Clusters",
    "CollapseWarning",
    "Comparison",
    "Dataset",
    "Duplicates",
    "EstimateWarning",
    "Groups",
    "HillEstimate",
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
    "hill_estimate",
    "information_vendi",
    "kernels",
    "metrics",
    "modes",
    "partition",
    "plot",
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
