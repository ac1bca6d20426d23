"""The members of fitted scikit-learn ensembles."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, warn


@dataclass(frozen=True)
class Member:
    estimator: Any
    #: The columns that it was trained on, if not all.
    features: Array = None
    #: Whether it was trained on positions in the ensemble's classes, in place of labels.
    encoded: bool = False

    def columns_of(self, x: Any) -> Any:
        return x if self.features is None else x[:, self.features]


@dataclass(frozen=True)
class Pool:
    """Estimators that predict side by side."""

    members: list[Member]
    #: The sorted labels, or None for regression.
    classes: Array

    def predict(self, x: Any, *, probabilities: bool) -> Array:
        predict = self._probabilities if probabilities else self._values
        return np.stack([predict(member, member.columns_of(x)) for member in self.members])

    def _values(self, member: Member, x: Any) -> Array:
        values = np.asarray(member.estimator.predict(x))
        return self.classes[values.astype(int)] if member.encoded else values

    def _probabilities(self, member: Member, x: Any) -> Array:
        if self.classes is None:
            raise InputError(
                f"the member {type(member.estimator).__name__} gives no probabilities. "
                "Use its labels or values, with zero-one or squared loss."
            )
        if not hasattr(member.estimator, "predict_proba"):  # its vote is all that it knows
            return (self._values(member, x)[:, None] == self.classes).astype(float)
        seen = member.estimator.classes_
        columns = seen.astype(int) if member.encoded else np.searchsorted(self.classes, seen)
        probabilities = member.estimator.predict_proba(x)
        full = np.zeros((len(probabilities), len(self.classes)))  # a class it never saw gets 0
        full[:, columns] = probabilities
        return full


def predictions(model: Any, X: Any, *, probabilities: bool = False, oob: bool = False) -> Any:
    """Each member's predictions, from a fitted scikit-learn ensemble.

    Parameters
    ----------
    model
        A forest, a bagging or voting ensemble, a Pipeline or a search that ends in one, or a list
        of fitted estimators. A voting ensemble's own weights are not read.
    X
        The samples, as the model takes them.
    probabilities
        Give members x samples x classes in place of labels. The columns are the sorted classes:
        pass ``classes=model.classes_`` with them. A member that has none gives its label 1.
    oob
        Also give the out-of-bag mask, as ``(predictions, mask)``. X must be the training data, in
        the order that the model was fitted on. Only with trees can that be checked.

    Returns
    -------
    numpy.ndarray, or a pair of them
        The predictions, with the members on the first axis, and with ``oob`` the mask.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from diversa import ensemble
    >>> X, y = load_iris(return_X_y=True)
    >>> votes, mask = ensemble.predictions(RandomForestClassifier(20).fit(X, y), X, oob=True)
    >>> votes.shape, mask.shape
    ((20, 150), (20, 150))
    """
    from sklearn.pipeline import Pipeline

    x = X
    while isinstance(model := getattr(model, "best_estimator_", model), Pipeline):
        if len(model) > 1:
            if oob:
                _check_steps_ignore_labels(model[:-1])
            x = model[:-1].transform(x)
        model = model[-1]
    pool = pool_of(model)
    if isinstance(model, list | tuple):
        _check_members_stand_alone(pool, x, probabilities)
    if is_bagged(model):
        x = plain_array(model, x, reset=False)
    outputs = pool.predict(x, probabilities=probabilities)
    return (outputs, out_of_bag(model, x)) if oob else outputs


def _check_steps_ignore_labels(steps: Any) -> None:
    """Refuse a step that learned from all labels, since then no sample is out of bag."""
    from sklearn.base import BaseEstimator
    from sklearn.utils import get_tags

    for part in steps.get_params().values():
        if isinstance(part, BaseEstimator) and (
            get_tags(part).target_tags.required or hasattr(part, "score_func")
        ):
            raise InputError(
                f"the Pipeline's {type(part).__name__} learned from the labels of every sample, so "
                "none is out of bag. Use held-out data, or bag the whole Pipeline, so that each "
                "member has its own."
            )


def _check_members_stand_alone(pool: Pool, x: Any, probabilities: bool) -> None:
    """Catch an ensemble's ``estimators_``, which know neither its labels nor their features."""
    fix = "If the list is an ensemble's estimators_, pass the fitted ensemble itself."
    shape: tuple[int, ...] = getattr(x, "shape", ())
    for i, member in enumerate(pool.members):
        expected = getattr(member.estimator, "n_features_in_", None)
        is_named = hasattr(member.estimator, "feature_names_in_")
        if len(shape) == 2 and not is_named and expected not in (None, shape[1]):
            raise InputError(f"member {i} takes {expected} features, but X has {shape[1]}. {fix}")
    if probabilities or pool.classes is None or pool.classes.dtype.kind != "f":
        return
    # A forest trains its trees on positions as floats. They are right if the labels are 0, 1, ...
    are_trees = all(hasattr(member.estimator, "tree_") for member in pool.members)
    if are_trees and np.array_equal(pool.classes, np.arange(len(pool.classes))):
        warn(
            "the members look like a forest's trees, which predict class indices in place of its "
            f"labels. {fix}",
            UserWarning,
        )


def plain_array(model: Any, x: Any, *, reset: bool) -> Array:
    """X as an array, checked against the model's features.

    Its types and missing values are left for the members to judge.
    """
    from sklearn.utils.validation import validate_data

    options = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
    return validate_data(model, x, reset=reset, ensure_min_samples=2 if reset else 1, **options)


def without_names(members: Any) -> list[Any]:
    """The estimators of a list of them, or of (name, estimator) pairs. "drop" stands for none."""
    listed = [member[1] if isinstance(member, tuple) else member for member in members]
    return [member for member in listed if not (isinstance(member, str) and member == "drop")]


def is_bagged(model: Any) -> bool:
    """Whether it is a forest or a bagging ensemble, fitted or not."""
    from sklearn import ensemble

    forests = ensemble.RandomForestClassifier | ensemble.RandomForestRegressor
    extra_trees = ensemble.ExtraTreesClassifier | ensemble.ExtraTreesRegressor
    bagging = ensemble.BaggingClassifier | ensemble.BaggingRegressor
    return isinstance(model, forests | extra_trees | bagging)


def pool_of(model: Any) -> Pool:
    from sklearn.ensemble import VotingClassifier, VotingRegressor

    if isinstance(model, list | tuple):
        return _pool_of_list(without_names(model))
    if not (is_bagged(model) or isinstance(model, VotingClassifier | VotingRegressor)):
        raise InputError(
            f"a {type(model).__name__} is not an average or a vote of separate members, as a "
            "forest, a bagging or a voting ensemble is. Pass one of those, or a list of estimators."
        )
    _check_fitted(model, "the model")
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list):
        raise InputError("the model predicts several labels per sample. Fit one model per label.")
    features = getattr(model, "estimators_features_", [None] * len(model.estimators_))
    pairs = zip(model.estimators_, features, strict=True)
    return Pool([Member(*pair, encoded=classes is not None) for pair in pairs], classes)


def _pool_of_list(estimators: list[Any]) -> Pool:
    if not estimators:
        raise InputError("the list of estimators is empty. Pass at least one.")
    for i, estimator in enumerate(estimators):
        _check_fitted(estimator, f"member {i}")
    known = [e.classes_ for e in estimators if hasattr(e, "classes_")]
    if 0 < len(known) < len(estimators):
        raise InputError("the list mixes classifiers and regressors. Pass one kind.")
    are_positions = [np.array_equal(classes, np.arange(len(classes))) for classes in known]
    if any(are_positions) and not all(are_positions):
        i, other = are_positions.index(True), known[are_positions.index(False)]
        if len(known[i]) == len(other):
            raise InputError(
                f"member {i} predicts the class indices 0, 1, ..., as a forest's own trees do, but "
                f"another member has the labels {other[:2].tolist()}, ... List the fitted ensemble "
                "itself, or train all the members on the same labels."
            )
    classes = np.unique(np.concatenate(known)) if known else None
    return Pool([Member(estimator) for estimator in estimators], classes)


def _check_fitted(estimator: Any, name: str) -> None:
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if not isinstance(estimator, BaseEstimator):
        if not hasattr(estimator, "predict"):
            raise InputError(f"{name} has no predict method. Pass fitted estimators.")
        return
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(f"{name} is not fitted. Call its fit method first.") from None


def out_of_bag(model: Any, x: Any) -> Array:
    """A mask of members x samples, true where the member's bag lacks the sample."""
    if not is_bagged(model):
        raise InputError("only forests and bagging have out-of-bag samples. Use held-out data.")
    n = x.shape[0]
    bags = model.estimators_samples_
    if len(bags) != len(model.estimators_):
        raise InputError(
            "the model was grown with warm_start, and no longer knows which samples its first "
            "members trained on. Fit it afresh."
        )
    not_training = InputError(
        "X is not the data that the model was fitted on, in the same order, so it has no "
        "out-of-bag mask. Pass the training data; new data needs no mask."
    )
    if n != getattr(model, "_n_samples", n) or max(bag.max() for bag in bags) >= n:
        raise not_training
    mask = np.ones((len(bags), n), bool)
    for row, bag in zip(mask, bags, strict=True):
        row[bag] = False
    if not mask.any():
        raise InputError(
            "every member trained on every sample, so none is out of bag. "
            "Fit the model with bootstrap=True, or use held-out data."
        )
    if _trained_on_other_rows(pool_of(model).members[0], x, np.flatnonzero(~mask[0])):
        raise not_training
    return mask


def _trained_on_other_rows(member: Member, x: Any, bag: Array) -> bool:
    """Detect shuffled rows. A tree remembers how many training rows reached each of its leaves."""
    if not hasattr(member.estimator, "tree_"):
        return False
    tree = member.estimator.tree_
    remembered = np.where(tree.children_left < 0, tree.n_node_samples, 0)
    if remembered.sum() != len(bag):  # the tree counted its rows in some other way
        return False
    leaves = member.estimator.apply(member.columns_of(x[bag]))
    return not np.array_equal(np.bincount(leaves, minlength=len(remembered)), remembered)
