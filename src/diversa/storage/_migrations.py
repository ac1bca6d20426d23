"""Opening the pickles of trained models that earlier versions wrote.

A pickle stores the module and the name of each class in it. Models now name public classes only,
but they once named private ones, and those move. ``pickle.load`` imports a package before a module
in it, and meets a model before its parts. So the model's package can put the old paths back in
time, even in a process that has not imported diversa.
"""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any


class Retired:
    """Stands in for a class that models no longer store, and holds the attributes of one."""


_RETIRED = f"{__name__}:Retired"
_STACK = "diversa.torch.ensembles._members"

#: By the package of the models, each private path that they have stored, and what is there now.
#: The keys are in files that exist. When code moves, only the values may change.
MIGRATIONS = {
    "diversa.sklearn": {
        "diversa.ensemble._estimators:Member": _RETIRED,
        "diversa.ensemble._estimators:Pool": _RETIRED,
    },
    "diversa.torch": {
        "diversa.kernels._function:Function": "diversa.kernels._custom:Function",
        "diversa.kernels._pairwise:Pairwise": "diversa.kernels:Pairwise",
        "diversa.kernels._precomputed:Precomputed": "diversa.kernels:Precomputed",
        "diversa.torch._ensemble:Ensemble": "diversa.torch:Ensemble",
        "diversa.torch._ensemble:Prediction": "diversa.torch:Prediction",
        "diversa.torch._losses:NeighborLoss": "diversa.torch:NeighborLoss",
        "diversa.torch._losses:VendiLoss": "diversa.torch:VendiLoss",
        "diversa.torch._outcome:Fit": "diversa.torch:Fit",
        "diversa.torch._p2b:CrossEntropy": _RETIRED,
        "diversa.torch._p2b:P2BLoss": "diversa.torch:P2BLoss",
        "diversa.torch._p2b:Squared": _RETIRED,
        "diversa.torch._stack:Stack": f"{_STACK}:Stack",
        "diversa.torch._stack:_restack": f"{_STACK}:_restack",
        "diversa.torch._stack:_unstack": f"{_STACK}:_unstack",
        "diversa.torch.ensembles._ensemble:Ensemble": "diversa.torch:Ensemble",
        "diversa.torch.ensembles._ensemble:Prediction": "diversa.torch:Prediction",
        "diversa.torch.ensembles._fit:Fit": "diversa.torch:Fit",
        "diversa.torch.ensembles._outcome:Fit": "diversa.torch:Fit",
        "diversa.torch.ensembles._p2b:CrossEntropy": _RETIRED,
        "diversa.torch.ensembles._p2b:P2BLoss": "diversa.torch:P2BLoss",
        "diversa.torch.ensembles._p2b:Squared": _RETIRED,
        "diversa.torch.ensembles._stack:Stack": f"{_STACK}:Stack",
        "diversa.torch.ensembles._stack:_restack": f"{_STACK}:_restack",
        "diversa.torch.ensembles._stack:_unstack": f"{_STACK}:_unstack",
        "diversa.torch.ensembles.losses._cross_entropy:CrossEntropy": _RETIRED,
        "diversa.torch.ensembles.losses._function:Function": _RETIRED,
        "diversa.torch.ensembles.losses._function:FunctionLoss": _RETIRED,
        "diversa.torch.ensembles.losses._gaussian:Gaussian": _RETIRED,
        "diversa.torch.ensembles.losses._squared:Squared": _RETIRED,
    },
}


def restore_paths(package: str) -> None:
    """Make a package's old paths resolve. It must have imported those modules that still exist."""
    for old, new in MIGRATIONS[package].items():
        path, name = old.split(":")
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module).setdefault(name, resolve_name(new))


def estimator_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled estimator of ``diversa.sklearn``, as they are named today."""
    state = {"metric": None} | state
    if (pool := state.pop("_pool", None)) is not None:
        state["_columns"] = [member.features for member in pool.members]
        state["_are_encoded"] = pool.members[0].encoded
        state["_member_classes"] = pool.classes
    state.pop("_hides_probabilities", None)
    if "weights_" in state and "_fit" not in state:
        state["_fit"] = _weighted_mean(state)
    return state


def _weighted_mean(state: dict[str, Any]) -> dict[str, Any]:
    """What a combiner of version 1 needs to predict, for an estimator that had just weights."""
    classes = state["classes_"].tolist() if "classes_" in state else None
    loss = state.get("loss", "squared")
    if classes and state["metric"] in ("roc_auc", "log_loss", "brier"):
        loss = "cross_entropy"
    has_columns = loss == "cross_entropy"
    return {
        "loss": loss,
        "members": list(range(len(state["weights_"]))),
        "weights": state["weights_"].tolist(),
        "blend": {},
        "columns": classes if has_columns else None,
        "shape": [len(classes or ())] if has_columns else [],
        "headings": {"ids": [], "outputs": [], "labels": [], "classes": {}, "spellings": {}},
        "is_named": False,
        "allowed": None if has_columns else classes,
        "abstain": None,
        "no_vote": None,
        "gives_labels": False,
        "gives_text": False,
    }
