import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import BaggingRegressor, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from diversa.sklearn import WeightedEnsembleClassifier, WeightedEnsembleRegressor

TREE = DecisionTreeClassifier(random_state=0)


@pytest.mark.filterwarnings("ignore")  # the checks feed odd data on purpose
@parametrize_with_checks(
    [
        WeightedEnsembleClassifier(RandomForestClassifier(5), keep=3),
        WeightedEnsembleClassifier(RandomForestClassifier(5), loss="zero_one"),
        WeightedEnsembleClassifier(VotingClassifier([("a", TREE), ("b", GaussianNB())]), cv=2),
        WeightedEnsembleRegressor(BaggingRegressor(n_estimators=6), keep=4),
        WeightedEnsembleRegressor(
            [Ridge(), DecisionTreeRegressor(random_state=0)], metric="mae", cv=2
        ),
    ],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{form}_data": "copies fall in other bags and folds"
        for form in ("dense", "sparse")
        if isinstance(estimator, WeightedEnsembleClassifier)
    },
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_weights_come_from_held_out_predictions_and_dropped_members_are_gone():
    x, y = load_diabetes(return_X_y=True)
    members = [DecisionTreeRegressor(random_state=0), LinearRegression(), DummyRegressor()]
    model = WeightedEnsembleRegressor(members, keep=1).fit(x, y)
    assert model.weights_.tolist() == [0, 1, 0]  # on its training data the tree is perfect
    assert len(model.estimators_) == 1
    assert model.predict(x) == pytest.approx(LinearRegression().fit(x, y).predict(x))


def test_groups_keep_copies_of_a_sample_out_of_its_training_folds():
    x, y = (np.tile(a, (3,) + (1,) * (a.ndim - 1)) for a in load_diabetes(return_X_y=True))
    members, groups = (
        [DecisionTreeRegressor(random_state=0), LinearRegression()],
        np.arange(len(y)) % 442,
    )
    assert WeightedEnsembleRegressor(members, cv=3).fit(x, y).weights_.argmax() == 0
    for cv in (GroupKFold(3), 3):
        model = WeightedEnsembleRegressor(members, cv=cv).fit(x, y, groups=groups)
        assert model.weights_.argmax() == 1


def test_in_a_pipeline_and_a_grid_search():
    x, codes = load_iris(return_X_y=True)
    y = np.array(["z", "a", "m"])[codes]
    voters = VotingClassifier([("lr", LogisticRegression()), ("tree", TREE), ("nb", GaussianNB())])
    grid = {"keep": [1, 2], "loss": ["zero_one", "cross_entropy"], "estimator__lr__C": [0.1, 10]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), WeightedEnsembleClassifier(voters, cv=3)),
        {f"weightedensembleclassifier__{name}": values for name, values in grid.items()},
        cv=2,
        error_score="raise",
    ).fit(x, y)
    assert search.score(x, y) > 0.93


def test_members_may_be_pipelines_that_want_column_names_or_text():
    x, y = load_iris(return_X_y=True, as_frame=True)
    members = [make_pipeline(make_column_transformer(("passthrough", [c])), TREE) for c in x]
    model = WeightedEnsembleClassifier(members, keep=2).fit(x, y)
    assert np.flatnonzero(model.weights_).tolist() == [2, 3]  # the petals
    members = [make_pipeline(CountVectorizer(), final) for final in (MultinomialNB(), TREE)]
    model = WeightedEnsembleClassifier(members).fit(["good film", "bad film"] * 9, [1, 0] * 9)
    assert model.predict(["so good", "so bad"]).tolist() == [1, 0]


def test_the_weights_are_for_the_metric(rng):
    x, y = rng.normal(size=(3000, 1)), rng.exponential(size=3000) ** 2
    members = [DummyRegressor(strategy="mean"), DummyRegressor(strategy="median")]
    assert WeightedEnsembleRegressor(members).fit(x, y).weights_[0] > 0.8
    assert WeightedEnsembleRegressor(members, metric="mae").fit(x, y).weights_[1] > 0.8


@pytest.mark.parametrize("metric", ["accuracy", "f1_macro", "roc_auc", "log_loss", "brier"])
def test_a_forest_is_pruned_for_a_metric_out_of_bag(metric):
    x, y = load_iris(return_X_y=True)
    model = WeightedEnsembleClassifier(
        RandomForestClassifier(5), metric=metric, keep=3, random_state=0
    ).fit(x[::2], y[::2])
    assert len(model.estimators_) <= 3
    assert model.score(x[1::2], y[1::2]) > 0.9


def test_vote_shares_do_not_pass_for_the_members_probabilities(rng):
    x = rng.normal(size=(600, 2))
    y = x[:, 0] + rng.normal(size=600) > 2
    members = [LogisticRegression(), GaussianNB()]
    for metric in (None, log_loss):
        model = WeightedEnsembleClassifier(members, metric=metric).fit(x, y)
        assert roc_auc_score(y, model.predict_proba(x)[:, 1]) > roc_auc_score(y, x[:, 0]) - 0.01
    assert model.combiner_.metric == "log_loss"


def test_the_default_is_a_forest():
    x, y = load_iris(return_X_y=True)
    assert len(WeightedEnsembleClassifier(random_state=0).fit(x, y).weights_) == 100
    assert WeightedEnsembleRegressor(random_state=0).fit(x, y).score(x, y) > 0.95


def test_sample_weights_reach_the_members_and_their_combination():
    x, y = np.zeros((200, 1)), np.arange(200) % 2 * 10.0
    mass = np.where(y > 0, 9, 1)
    fixed = [DummyRegressor(strategy="constant", constant=c) for c in (0, 10)]
    for members in (fixed, [make_pipeline(StandardScaler(), DummyRegressor())]):
        model = WeightedEnsembleRegressor(members).fit(x, y, sample_weight=mass)
        assert model.predict(x[:1]) == pytest.approx([9], abs=0.01)
    with pytest.raises(ValueError, match="KNeighborsRegressor takes no sample_weight"):
        WeightedEnsembleRegressor([KNeighborsRegressor()]).fit(x, y, sample_weight=mass)


def test_polars_frames_keep_their_names():
    x, y = load_iris(return_X_y=True, as_frame=True)
    members = [make_pipeline(make_column_transformer(("passthrough", [c])), TREE) for c in x]
    frame = pl.DataFrame(x.to_dict("list"))
    model = WeightedEnsembleClassifier(members).fit(frame, y)
    assert model.feature_names_in_.tolist() == list(x)
    assert model.score(frame, y) > 0.9


def test_precomputed_kernels_and_dropped_members():
    x, y = load_iris(return_X_y=True)
    named = [("a", SVC(kernel="precomputed")), ("b", "drop"), ("c", SVC(C=9, kernel="precomputed"))]
    for estimator in (named, VotingClassifier(named)):
        model = WeightedEnsembleClassifier(estimator).fit(x[::2] @ x[::2].T, y[::2])
        assert len(model.weights_) == 2
        assert model.score(x[1::2] @ x[::2].T, y[1::2]) > 0.9


def test_a_classifier_refuses_members_that_predict_fractions():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="the members are regressors"):
        WeightedEnsembleClassifier([Ridge(1e4), Ridge(1e5)]).fit(X, y == 0)


def test_sample_weights_that_leave_one_class_are_refused():
    x, y = np.arange(80.0).reshape(40, 2), np.arange(40) % 2
    with pytest.raises(ValueError, match="sample_weight leaves only 1 class"):
        WeightedEnsembleClassifier(random_state=0).fit(x, y, sample_weight=y)
