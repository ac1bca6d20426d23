"""The members of fitted scikit-learn ensembles."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._errors import InputError


@dataclass(frozen=True)
class Member:
    estimator: Any
    #: The columns that it was trained on, if not all.
    features: Array = None
    #: Whether it was trained on positions in the ensemble's classes, in place of labels.
    encoded: bool = False


@dataclass(frozen=True)
class Pool:
    members: list[Member]
    #: Sorted. None for regression.
    classes: Array

    def only(self, kept: Array) -> "Pool":
        return replace(self, members=[self.members[i] for i in kept])

    def predict(self, x: Any, *, probabilities: bool) -> Array:
        predict = self._probabilities if probabilities else self._values
        return np.stack(
            [predict(m, x if m.features is None else x[:, m.features]) for m in self.members]
        )

    def _values(self, member: Member, x: Any) -> Array:
        values = np.asarray(member.estimator.predict(x))
        return self.classes[values.astype(int)] if member.encoded else values

    def _probabilities(self, member: Member, x: Any) -> Array:
        if self.classes is None or not hasattr(member.estimator, "predict_proba"):
            raise InputError(
                f"the member {type(member.estimator).__name__} gives no probabilities. "
                "Use its labels or values, with zero-one or squared loss."
            )
        own, known = member.estimator.predict_proba(x), member.estimator.classes_
        full = np.zeros((len(own), len(self.classes)))  # a class that it never saw gets 0
        full[:, known.astype(int) if member.encoded else np.searchsorted(self.classes, known)] = own
        return full


def predictions(model: Any, X: Any, *, probabilities: bool = False, oob: bool = False) -> Any:
    """Each member's predictions, from a fitted scikit-learn ensemble.

    Parameters
    ----------
    model
        A forest, a bagging or voting ensemble, a Pipeline or a search that ends in one, or a list
        of fitted estimators. A voting ensemble's own weights are not read.
    probabilities
        Give members x samples x classes in place of labels. The columns are the sorted classes:
        pass ``classes=model.classes_`` with them.
    oob
        Also give the out-of-bag mask, as ``(predictions, mask)``. X must be the training data, in
        the order that the model was fitted on. Only with trees can that be checked.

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
        model, x = model[-1], model[:-1].transform(x) if len(model) > 1 else x
    pool = pool_of(model)
    if is_bagged(model):
        x = plain_array(model, x, reset=False)
    outputs = pool.predict(x, probabilities=probabilities)
    return (outputs, out_of_bag(model, x)) if oob else outputs


def plain_array(model: Any, x: Any, *, reset: bool) -> Array:
    """X checked against the model's features. Types and missing values are left to the members."""
    from sklearn.utils.validation import validate_data

    options = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
    return validate_data(model, x, reset=reset, ensure_min_samples=2 if reset else 1, **options)


def without_names(members: Any) -> list[Any]:
    """A list may hold estimators, or (name, estimator) pairs."""
    return [member[1] if isinstance(member, tuple) else member for member in members]


def is_bagged(model: Any) -> bool:
    """Whether it is a forest or a bagging ensemble, fitted or not."""
    from sklearn import ensemble as e

    forests = e.RandomForestClassifier, e.RandomForestRegressor
    extra = e.ExtraTreesClassifier, e.ExtraTreesRegressor
    return isinstance(model, (*forests, *extra, e.BaggingClassifier, e.BaggingRegressor))


def is_voting(model: Any) -> bool:
    from sklearn.ensemble import VotingClassifier, VotingRegressor

    return isinstance(model, VotingClassifier | VotingRegressor)


def pool_of(model: Any) -> Pool:
    if isinstance(model, list | tuple):
        return _pool_of_list(without_names(model))
    if not (is_bagged(model) or is_voting(model)):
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
    if not is_bagged(model):
        raise InputError("only forests and bagging have out-of-bag samples. Use held-out data.")
    n = x.shape[0]
    bags = model.estimators_samples_
    if len(bags) != len(model.estimators_):
        raise InputError("a warm start has lost its first members' bags. Fit the model afresh.")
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
    # Shuffled rows would pass for held out. A tree remembers how many rows reached each leaf.
    first = pool_of(model).members[0]
    if hasattr(first.estimator, "tree_"):
        tree, bag = first.estimator.tree_, x[np.flatnonzero(~mask[0])]
        leaves = first.estimator.apply(bag if first.features is None else bag[:, first.features])
        remembered = np.where(tree.children_left < 0, tree.n_node_samples, 0)
        if (
            remembered.sum() == len(leaves)
            and (np.bincount(leaves, minlength=len(remembered)) != remembered).any()
        ):
            raise not_training
    return mask
