"""scikit-learn estimators that fit an ensemble, and then the way to combine its members."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter, validate_data

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.ensemble import Combiner, _combiner, _estimators, losses
from diversa.ensemble._estimators import Member, Pool
from diversa.ensemble._fit import fitted
from diversa.ensemble._predictor import Predictor
from diversa.ensemble.files._arguments import gathered
from diversa.ensemble.weights import _metrics
from diversa.ensemble.weights._sums import winner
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

    @property
    def combiner_(self) -> Combiner:
        """What ``diversa.ensemble.fit`` chose for the members, and what that gained."""
        if "validation" not in getattr(self, "_fit", ()):
            raise AttributeError("the estimator has no combiner_. Call its fit method.")
        return _combiner.from_dict(self._fit)

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit the members, and then the way to combine them.

        Parameters
        ----------
        X, y
            The training samples, as the members take them, and a label or a target for each.
        groups
            A group per sample, which stays in one fold. Forests and bagging take none.
        sample_weight
            A weight per sample, for the members and for their combination.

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
        if sample_weight is not None:
            sample_weight = _checked_weights(sample_weight, len(y))
            if classes is not None and len(np.unique(y[sample_weight > 0])) < 2:
                raise InputError(
                    "sample_weight leaves only 1 class. Give weight to samples of at least two."
                )
        pool, model = _fitted(source, x, y, sample_weight)
        if classes is not None and pool.classes is None:
            raise InputError(
                "the members are regressors, which predict values that are none of the classes. "
                "Pass classifiers, or use WeightedEnsembleRegressor."
            )
        if _estimators.is_bagged(source):
            if groups is not None:
                raise InputError(
                    "a forest or a bagging ensemble draws its bags without regard to groups. "
                    "Pass a list of estimators, or drop groups."
                )
            outputs = pool.predict(x, probabilities=probabilities)
            mask, rows = _estimators.out_of_bag(model, x), slice(None)
        else:
            outputs, rows = self._out_of_fold(source, x, y, groups, sample_weight)
            mask = None
        per_sample = {"groups": groups, "sample_weight": sample_weight}
        per_sample = {k: np.asarray(x)[rows] for k, x in per_sample.items() if x is not None}
        given = gathered(outputs, y[rows], classes=classes, mask=mask, **per_sample)
        # Log loss would go by little but the probabilities of 0 that trees give.
        metric = "brier" if self.metric is None and probabilities else self.metric
        combiner = fitted(given, loss=loss, metric=metric, budget=self._checked_keep(outputs))
        self.weights_ = combiner.weights
        kept = Pool([pool.members[i] for i in np.flatnonzero(self.weights_)], pool.classes)
        # A fitted estimator is pickled, so it holds plain data, and no class of ours.
        self.estimators_ = [member.estimator for member in kept.members]
        self._columns = [member.features for member in kept.members]
        self._are_encoded = kept.members[0].encoded
        self._member_classes = kept.classes
        self._fit = combiner.to_dict()
        return self

    def _checked_keep(self, outputs: Array) -> int | None:
        if self.keep is not None and _checks.whole(self.keep, "keep") > len(outputs):
            raise InputError(f"cannot keep {self.keep} of {len(outputs):,} members. Lower keep.")
        return self.keep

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
            if hasattr(X, "iloc") or hasattr(X, "columns"):
                return validate_data(self, X, reset=reset, skip_check_array=True)
            if isinstance(X, list | tuple | np.ndarray) and len(X) and isinstance(X[0], str):
                return X  # members that are pipelines may take a list of documents
        return _estimators.plain_array(self, X, reset=reset)

    def _out_of_fold(
        self, source: Any, x: Any, y: Array, groups: Any, sample_weight: Array
    ) -> tuple[Array, Array]:
        """Each member's predictions on the folds that it left out, and which rows those are."""
        outputs, rows, probabilities = [], [], _takes_probabilities(self._loss())
        is_pairwise = get_tags(self).input_tags.pairwise
        cv = check_cv(self.cv, y, classifier=is_classifier(self))
        if groups is not None and not hasattr(self.cv, "split") and hasattr(cv, "n_splits"):
            cv = (StratifiedGroupKFold if is_classifier(self) else GroupKFold)(cv.n_splits)
        for train, test in cv.split(x, y, groups):
            known = _safe_indexing(x, train, axis=1) if is_pairwise else x
            weights = None if sample_weight is None else sample_weight[train]
            pool, _ = _fitted(source, _safe_indexing(known, train), y[train], weights)
            part = pool.predict(_safe_indexing(known, test), probabilities=probabilities)
            if probabilities:  # a fold may lack a class
                full = np.zeros((*part.shape[:2], len(self.classes_)))
                full[:, :, np.searchsorted(self.classes_, pool.classes)] = part
                part = full
            outputs.append(part)
            rows.append(test)
        return np.concatenate(outputs, axis=1), np.concatenate(rows)

    def _outputs(self, X: Any) -> tuple[Predictor, Array]:
        """The fitted way to combine the members, and the outputs of those that were kept."""
        check_is_fitted(self, "weights_")
        predictor = Predictor.from_dict(self._fit)
        pairs = zip(self.estimators_, self._columns, strict=True)
        pool = Pool([Member(*pair, self._are_encoded) for pair in pairs], self._member_classes)
        x, probabilities = self._prepared(X, reset=False), _takes_probabilities(predictor.loss)
        return predictor, pool.predict(x, probabilities=probabilities)

    def __sklearn_tags__(self) -> Any:
        tags, source = super().__sklearn_tags__(), self._source()
        members = _estimators.without_names(getattr(source, "estimators", _listed(source)))
        inner = [get_tags(member).input_tags for member in members]
        tags.input_tags.sparse = all(t.sparse for t in inner)
        tags.input_tags.allow_nan = all(t.allow_nan for t in inner)
        tags.input_tags.pairwise = any(t.pairwise for t in inner)
        return tags


class WeightedEnsembleClassifier(ClassifierMixin, _WeightedEnsemble):  # type: ignore[misc]
    """Fit an ensemble, then combine its members by ``ensemble.fit`` on samples new to them.

    Parameters
    ----------
    estimator
        A forest or a bagging ensemble, which is weighted on its out-of-bag samples. Or a voting
        ensemble or a list of estimators, which are weighted on out-of-fold predictions and then
        fitted on all the data. The default is a random forest.
    loss
        ``"cross_entropy"`` combines the members' probabilities, where one that has none gives its
        label 1. ``"zero_one"`` combines their votes, unless the metric judges only probabilities.
    metric
        What they are combined for, as in ``diversa.ensemble.fit``. By default ``"brier"``, or for
        votes ``"accuracy"``.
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
        One per member of the whole pool, and 0 for those dropped. A pool's need not sum to 1.
    estimators_
        The fitted members that have weight. Only these are stored and run.

    Notes
    -----
    No pool is tried on out-of-bag samples. To search over the members' own parameters, pass a
    ``VotingClassifier``, and use names such as ``estimator__svc__C``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from diversa.sklearn import WeightedEnsembleClassifier
    >>> model = WeightedEnsembleClassifier(keep=5, random_state=0).fit(*load_iris(return_X_y=True))
    >>> len(model.weights_), len(model.estimators_) <= 5
    (100, True)
    """

    _default = RandomForestClassifier

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str = "cross_entropy",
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
        """The combined probabilities. A threshold or offsets for the metric are part of them.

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
        >>> model = WeightedEnsembleClassifier([GaussianNB()]).fit(X, y)
        >>> model.predict_proba(X[:1]).round(2)
        array([[1., 0., 0.]])
        """
        predictor, outputs = self._outputs(X)
        return predictor.probabilities(outputs).astype(np.float64)

    def predict(self, X: Any) -> Array:
        """The class with the highest probability.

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
        chosen = winner(self.predict_proba(X))
        return self.classes_[chosen]


class WeightedEnsembleRegressor(RegressorMixin, _WeightedEnsemble):  # type: ignore[misc]
    """Fit an ensemble of regressors, then combine them by ``ensemble.fit`` on held-out samples.

    Parameters
    ----------
    estimator, keep, cv, random_state
        As for ``WeightedEnsembleClassifier``.
    metric
        What they are combined for, such as ``"mae"``. By default, the squared error.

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
        """The members' combined prediction.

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
        predictor, outputs = self._outputs(X)
        return predictor.predict(outputs)


def _listed(source: Any) -> list[Any]:
    return source if isinstance(source, list) else [source]


def _checked_weights(sample_weight: Any, n: int) -> Array:
    weights = _checks.amounts(np.asarray(sample_weight), "sample_weight")
    if weights.shape != (n,) or not weights.any():
        raise InputError(
            f"sample_weight must be {n:,} weights, and not all zero. Pass one per sample."
        )
    return weights


def _fitted(source: Any, x: Any, y: Array, sample_weight: Array) -> tuple[Pool, Any]:
    """Fit a copy of the source. Return its members, and the copy itself."""
    model = clone(source)
    for estimator in _listed(model):
        last, name = estimator, "sample_weight"
        if isinstance(estimator, Pipeline):
            last, name = estimator[-1], f"{estimator.steps[-1][0]}__sample_weight"
        takes_any = hasattr(last, "estimators")  # a voting ensemble, which checks its own members
        if sample_weight is not None and not (
            takes_any or has_fit_parameter(last, "sample_weight")
        ):
            raise InputError(
                f"the member {type(last).__name__} takes no sample_weight. Drop one or the other."
            )
        estimator.fit(x, y, **({} if sample_weight is None else {name: sample_weight}))
    return _estimators.pool_of(model), model


def _takes_probabilities(loss: str) -> bool:
    return losses.named(loss).combines == "probabilities"
