"""scikit-learn estimators that weight and prune the members of an ensemble."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from diversa import ensemble
from diversa._core._arrays import Array
from diversa._core._errors import InputError, warn
from diversa.ensemble import _estimators, losses
from diversa.ensemble._estimators import Member, Pool
from diversa.ensemble.weights import _metrics
from diversa.ensemble.weights._combination import tally, winner
from diversa.storage import _migrations

__all__ = ["WeightedEnsembleClassifier", "WeightedEnsembleRegressor"]

_migrations.restore_paths(__name__)


class _WeightedEnsemble(BaseEstimator):  # type: ignore[misc]
    _default: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: Any = None,
        keep: int | None = None,
        cv: Any = 5,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.keep = keep
        self.cv = cv
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.estimator_state(state))

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the members, and then their weights.

        Parameters
        ----------
        X, y
            The training samples, as the members take them, and a label or a target for each.
        groups
            A group per sample, for a ``cv`` such as ``GroupKFold``. Forests and bagging take none.

        Returns
        -------
        Self
            This estimator, fitted.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.dummy import DummyClassifier
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from diversa.sklearn import WeightedEnsembleClassifier
        >>> model = WeightedEnsembleClassifier([DummyClassifier(), GaussianNB()], keep=1)
        >>> model.fit(*load_iris(return_X_y=True)).estimators_
        [GaussianNB()]
        """
        y, loss = self._target(y), self._loss()
        source, probabilities = self._seeded(), _takes_probabilities(loss)
        classes = getattr(self, "classes_", None)
        x, y = indexable(self._prepared(X, reset=True), y)
        pool, model = _fitted(source, x, y)
        if _estimators.is_bagged(source):
            if groups is not None:
                raise InputError(
                    "a forest or a bagging ensemble draws its bags without regard to groups. "
                    "Pass a list of estimators, or drop groups."
                )
            outputs = pool.predict(x, probabilities=probabilities)
            mask, rows = _estimators.out_of_bag(model, x), slice(None)
        else:
            outputs, rows = self._out_of_fold(source, x, y, groups, probabilities)
            mask = None
        if classes is not None and pool.classes is None and not np.isin(outputs, classes).all():
            raise InputError(
                "the members are regressors, which predict values that are none of the classes. "
                "Pass classifiers, or use WeightedEnsembleRegressor."
            )
        keep = len(outputs) if self.keep is None else self.keep
        self.weights_ = ensemble.prune(
            outputs, y[rows], keep, loss=loss, metric=self.metric, mask=mask, classes=classes
        )
        kept = Pool([pool.members[i] for i in np.flatnonzero(self.weights_)], pool.classes)
        # A fitted estimator is pickled, so it holds plain data in place of the pool.
        self.estimators_ = [member.estimator for member in kept.members]
        self._columns = [member.features for member in kept.members]
        self._are_encoded = kept.members[0].encoded
        self._member_classes = kept.classes
        votes = losses.named(loss).combines == "votes"
        self._hides_probabilities = votes and _has_finer_probabilities(kept, x, len(y))
        return self

    def _target(self, y: Any) -> Array:
        return column_or_1d(validate_data(self, y=y))

    def _source(self) -> Any:
        """The unfitted ensemble, or the list of unfitted members."""
        if isinstance(self.estimator, list | tuple):
            return _estimators.without_names(self.estimator)
        return self._default() if self.estimator is None else self.estimator

    def _seeded(self) -> Any:
        """A copy of the source, with a seed for each part that has none."""
        source, seeds = clone(self._source()), check_random_state(self.random_state)
        if self.random_state is None:
            return source
        for part in _listed(source):
            given = part.get_params()
            unset = [k for k in sorted(given) if k.endswith("random_state") and given[k] is None]
            part.set_params(**{name: seeds.randint(2**31) for name in unset})
        return source

    def _prepared(self, X: Any, *, reset: bool) -> Any:
        """X as the members take it: a plain array for bagged ones, and as given for others."""
        if not _estimators.is_bagged(self._source()):
            if hasattr(X, "iloc"):
                return validate_data(self, X, reset=reset, skip_check_array=True)
            if isinstance(X, list | tuple | np.ndarray) and len(X) and isinstance(X[0], str):
                return X  # members that are pipelines may take a list of documents
        return _estimators.plain_array(self, X, reset=reset)

    def _out_of_fold(
        self, source: Any, x: Any, y: Array, groups: Any, probabilities: bool
    ) -> tuple[Array, Array]:
        """Each member's predictions on the folds that it left out, and which rows those are."""
        outputs, rows = [], []
        for train, test in check_cv(self.cv, y, classifier=is_classifier(self)).split(x, y, groups):
            pool, _ = _fitted(source, _safe_indexing(x, train), y[train])
            part = pool.predict(_safe_indexing(x, test), probabilities=probabilities)
            if probabilities:  # a fold may lack a class
                full = np.zeros((*part.shape[:2], len(self.classes_)))
                full[:, :, np.searchsorted(self.classes_, pool.classes)] = part
                part = full
            outputs.append(part)
            rows.append(test)
        return np.concatenate(outputs, axis=1), np.concatenate(rows)

    def _outputs(self, X: Any, *, probabilities: bool = False) -> tuple[Array, Array]:
        """The weights and outputs of the members that were kept."""
        check_is_fitted(self, "weights_")
        pairs = zip(self.estimators_, self._columns, strict=True)
        pool = Pool([Member(*pair, self._are_encoded) for pair in pairs], self._member_classes)
        outputs = pool.predict(self._prepared(X, reset=False), probabilities=probabilities)
        return self.weights_[self.weights_ > 0], outputs

    def __sklearn_tags__(self) -> Any:
        tags, source = super().__sklearn_tags__(), self._source()
        inner = [get_tags(e).input_tags for e in _listed(source)]
        tags.input_tags.sparse = all(t.sparse for t in inner)
        tags.input_tags.allow_nan = all(t.allow_nan for t in inner)
        return tags


class WeightedEnsembleClassifier(ClassifierMixin, _WeightedEnsemble):  # type: ignore[misc]
    """Fit an ensemble, then weight and prune its members on samples that they did not train on.

    Parameters
    ----------
    estimator
        A forest or a bagging ensemble, which is weighted on its out-of-bag samples. Or a voting
        ensemble or a list of estimators, which are weighted on out-of-fold predictions and then
        fitted on all the data. The default is a random forest.
    loss
        ``"zero_one"`` for a weighted vote, or ``"cross_entropy"`` for a mean of probabilities.
        Choose the second if you use ``predict_proba``: a vote has only its shares to give.
    metric
        What the weights are fitted for, as in ``diversa.ensemble.fit_weights``. With one that
        judges probabilities (``"roc_auc"``, ``"log_loss"``, ``"brier"``), they are averaged.
    keep
        Keep at most this many members. None keeps all.
    cv
        The folds, as in scikit-learn, where there are no out-of-bag samples. ``fit`` passes
        its ``groups`` on to them.
    random_state
        Seeds every part of the estimator that has no seed of its own.

    Attributes
    ----------
    weights_
        One per member of the whole pool, and 0 for those dropped.
    estimators_
        The fitted members of positive weight. Only these are stored and run.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from diversa.sklearn import WeightedEnsembleClassifier
    >>> model = WeightedEnsembleClassifier(keep=5, random_state=0).fit(*load_iris(return_X_y=True))
    >>> len(model.weights_), len(model.estimators_)
    (100, 5)
    """

    _default = RandomForestClassifier

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str = "zero_one",
        metric: Any = None,
        keep: int | None = None,
        cv: Any = 5,
        random_state: Any = None,
    ) -> None:
        super().__init__(estimator, metric=metric, keep=keep, cv=cv, random_state=random_state)
        self.loss = loss

    def _target(self, y: Any) -> Array:
        suitable = [name for name, loss in losses.LOSSES.items() if loss.combines != "values"]
        if self.loss not in suitable:
            raise InputError(f"loss must be {' or '.join(suitable)}, not {self.loss!r}.")
        y = super()._target(y)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only 1 class. A classifier needs at least two.")
        return y

    def _loss(self) -> str:
        kinds = () if self.metric is None else _metrics.named(self.metric).kinds
        if "probabilities" in kinds and losses.named(self.loss).combines not in kinds:
            return losses.combining("probabilities").name
        return self.loss

    def predict_proba(self, X: Any) -> Array:
        """The weighted mean of the members' probabilities, or each class's share of the vote.

        Parameters
        ----------
        X
            Samples with the features of the training data.

        Returns
        -------
        numpy.ndarray
            samples x classes, in the order of ``classes_``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from diversa.sklearn import WeightedEnsembleClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = WeightedEnsembleClassifier([GaussianNB()], loss="cross_entropy").fit(X, y)
        >>> model.predict_proba(X[:1]).round(2)
        array([[1., 0., 0.]])
        """
        check_is_fitted(self, "weights_")
        if self._hides_probabilities and not _takes_probabilities(self._loss()):
            warn(
                "predict_proba gives the shares of the vote, which rank samples far worse than "
                'the members\' own probabilities. To average those, pass loss="cross_entropy".',
                UserWarning,
            )
        return self._scores(X)

    def _scores(self, X: Any) -> Array:
        probabilities = _takes_probabilities(self._loss())
        weights, outputs = self._outputs(X, probabilities=probabilities)
        if probabilities:
            return np.tensordot(weights, outputs, 1)
        return tally(np.searchsorted(self.classes_, outputs), weights, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """The class with the highest probability or the most votes. The smallest wins a tie.

        Parameters
        ----------
        X
            Samples with the features of the training data.

        Returns
        -------
        numpy.ndarray
            A label per sample.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from diversa.sklearn import WeightedEnsembleClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> WeightedEnsembleClassifier([GaussianNB()]).fit(X, y).predict(X[[0, 149]])
        array([0, 2])
        """
        chosen = winner(self._scores(X))
        return self.classes_[chosen]


class WeightedEnsembleRegressor(RegressorMixin, _WeightedEnsemble):  # type: ignore[misc]
    """Fit an ensemble of regressors, then weight and prune its members on held-out samples.

    Parameters
    ----------
    estimator, keep, cv, random_state
        As for ``WeightedEnsembleClassifier``.
    metric
        What the weights of the mean minimise, such as ``"mae"``. By default, its squared loss.

    Attributes
    ----------
    weights_, estimators_
        As for ``WeightedEnsembleClassifier``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Lasso, Ridge
    >>> from diversa.sklearn import WeightedEnsembleRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = WeightedEnsembleRegressor([Ridge(0.1), Lasso(10)], keep=1).fit(X, y)
    >>> model.weights_
    array([1., 0.])
    """

    _default = RandomForestRegressor

    def _target(self, y: Any) -> Array:
        return super()._target(y).astype(np.float64)

    def _loss(self) -> str:
        return "squared"

    def predict(self, X: Any) -> Array:
        """The weighted mean of the members' predictions.

        Parameters
        ----------
        X
            Samples with the features of the training data.

        Returns
        -------
        numpy.ndarray
            A value per sample.

        Examples
        --------
        >>> from sklearn.linear_model import LinearRegression
        >>> from diversa.sklearn import WeightedEnsembleRegressor
        >>> X, y = [[x] for x in range(10)], [2 * x for x in range(10)]
        >>> WeightedEnsembleRegressor([LinearRegression()]).fit(X, y).predict([[20]]).round(3)
        array([40.])
        """
        return np.tensordot(*self._outputs(X), 1)


def _listed(source: Any) -> list[Any]:
    return source if isinstance(source, list) else [source]


def _fitted(source: Any, x: Any, y: Array) -> tuple[Pool, Any]:
    """Fit a copy of the source. Return its members, and the copy itself."""
    model = clone(source)
    for estimator in _listed(model):
        estimator.fit(x, y)
    return _estimators.pool_of(model), model


def _takes_probabilities(loss: str) -> bool:
    return losses.named(loss).combines == "probabilities"


def _has_finer_probabilities(pool: Pool, x: Any, n: int) -> bool:
    """Whether the members have more to say than their votes. Fully grown trees have not."""
    if not all(hasattr(member.estimator, "predict_proba") for member in pool.members):
        return False
    rows = np.arange(0, n, math.ceil(n / 32))
    p = pool.predict(_safe_indexing(x, rows), probabilities=True)
    return bool(np.mean(p.max(axis=2) < 1) > 0.1)
