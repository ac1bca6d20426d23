import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import ensemble as sk
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from diversa import InputError, ensemble

X, CODES = load_iris(return_X_y=True, as_frame=True)
Y = np.array(["z", "a", "m"])[CODES]
FOREST = sk.RandomForestClassifier(30, max_depth=3, random_state=0)
VOTERS = [("lr", LogisticRegression(max_iter=999)), ("nb", GaussianNB())]


@pytest.mark.parametrize(
    "model",
    [
        FOREST,
        sk.ExtraTreesClassifier(5, random_state=0),
        sk.BaggingClassifier(max_features=2, bootstrap_features=True, random_state=0),
        sk.BaggingClassifier(
            KNeighborsClassifier(1), max_samples=3, random_state=0
        ),  # lack classes
        sk.VotingClassifier(VOTERS, voting="soft"),
        make_pipeline(StandardScaler(), FOREST),
        GridSearchCV(FOREST, {"max_depth": [1, 2]}, cv=2),
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_the_members_average_to_the_classifier(model):
    model = clone(model).fit(X, Y)
    p = ensemble.predictions(model, X, probabilities=True)
    assert p.mean(axis=0) == pytest.approx(model.predict_proba(X))
    assert (ensemble.predictions(model, X) == model.classes_[p.argmax(axis=2)]).all()


@pytest.mark.parametrize(
    "model",
    [
        sk.RandomForestRegressor(5),
        sk.BaggingRegressor(max_features=0.5),
        sk.VotingRegressor([("a", Ridge()), ("b", DecisionTreeRegressor())]),
    ],
)
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_the_members_average_to_the_regressor(model, form):
    x, y = load_diabetes(return_X_y=True)
    model = clone(model).fit(form(x), y)
    assert ensemble.predictions(model, form(x)).mean(axis=0) == pytest.approx(
        model.predict(form(x))
    )


def test_a_class_that_a_listed_member_never_saw_gets_zero():
    members = [GaussianNB().fit(X[:100], Y[:100]), GaussianNB().fit(X, Y)]
    p = ensemble.predictions(members, X, probabilities=True)
    assert p[0][:, [0, 2]] == pytest.approx(members[0].predict_proba(X))
    assert not p[0][:, 1].any()


@pytest.mark.parametrize("model", [FOREST, sk.BaggingClassifier(n_estimators=30, random_state=0)])
def test_the_mask_gives_scikit_learns_own_out_of_bag_estimate(model):
    model = clone(model).set_params(oob_score=True).fit(X, Y)
    p, mask = ensemble.predictions(model, X, probabilities=True, oob=True)
    assert p.mean(axis=0, where=mask[:, :, None]) == pytest.approx(model.oob_decision_function_)
    for other in (X[:100], X[::-1]):
        with pytest.raises(InputError, match="not the data that the model was fitted on"):
            ensemble.predictions(model, other, oob=True)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: FOREST, {}, "not fitted"),
        (lambda: sk.AdaBoostClassifier().fit(X, Y), {}, "not an average"),
        (lambda: [GaussianNB().fit(X, Y), Ridge().fit(X, CODES)], {}, "mixes"),
        (lambda: [Ridge().fit(X, CODES)], {"probabilities": True}, "no probabilities"),
        (lambda: [GaussianNB().fit(X, Y)], {"oob": True}, "only forests and bagging"),
        (lambda: sk.ExtraTreesClassifier(2).fit(X, Y), {"oob": True}, "bootstrap=True"),
    ],
)
def test_what_cannot_be_read_says_why(model, options, message):
    with pytest.raises(InputError, match=message):
        ensemble.predictions(model(), X, **options)


@pytest.mark.parametrize("final", [FOREST, sk.BaggingClassifier(GaussianNB(), random_state=0)])
@pytest.mark.parametrize("step", [TargetEncoder(), make_column_transformer((TargetEncoder(), [0]))])
def test_a_target_encoder_leaves_nothing_out_of_bag(rng, step, final):
    x, y = rng.integers(0, 100, (200, 1)), rng.integers(0, 2, 200)
    model = clone(make_pipeline(step, final)).fit(x, y)
    with pytest.raises(InputError, match="TargetEncoder.* bag the whole Pipeline"):
        ensemble.predictions(model, x, oob=True)
    p = ensemble.predictions(model, x[:9], probabilities=True)
    assert p.mean(axis=0) == pytest.approx(model.predict_proba(x[:9]))


@pytest.mark.filterwarnings("ignore::FutureWarning")  # bagging seeds the encoder
def test_a_target_encoder_in_each_member_learns_nothing_from_noise(rng):
    x, y = rng.integers(0, 200, (400, 1)), rng.integers(0, 2, 400)
    member = make_pipeline(TargetEncoder(), DecisionTreeClassifier(random_state=0))
    model = sk.BaggingClassifier(member, random_state=0).fit(x, y)
    votes, mask = ensemble.predictions(model, x, oob=True)
    assert np.mean(votes != y, where=mask) == pytest.approx(0.5, abs=0.07)


def test_so_does_any_step_that_saw_the_labels():
    model = make_pipeline(SelectKBest(k=2), clone(FOREST)).fit(X, Y)
    with pytest.raises(InputError, match="SelectKBest learned from the labels"):
        ensemble.predictions(model, X, oob=True)
    ensemble.predictions(make_pipeline(StandardScaler(), clone(FOREST)).fit(X, Y), X, oob=True)


@pytest.mark.parametrize("labels", [[1, 2, 3], [-1, 0, 1], [0, 5, 10]])
def test_an_ensembles_own_list_of_members_is_not_scored_against_its_labels(labels):
    x, y = X.to_numpy(), np.array(labels)[CODES]
    with pytest.warns(UserWarning, match="a forest's trees"):
        of_forest = ensemble.predictions(clone(FOREST).fit(x, y).estimators_, x)
    of_bag = ensemble.predictions(sk.BaggingClassifier(random_state=0).fit(x, y).estimators_, x)
    of_vote = ensemble.predictions(sk.VotingClassifier(VOTERS).fit(x, y).estimators_, x)
    for votes in (of_forest, of_bag, of_vote):
        with pytest.raises(InputError, match="class indices"):
            ensemble.decompose(votes, y, loss="zero_one")
        assert ensemble.decompose(votes, CODES, loss="zero_one").ensemble_loss < 0.1


@pytest.mark.parametrize("probabilities", [False, True])
def test_a_forests_trees_are_refused_beside_a_model_of_the_labels(probabilities):
    x, y = X.to_numpy(), CODES + 1
    members = [*clone(FOREST).fit(x, y).estimators_[:2], GaussianNB().fit(x, y)]
    with pytest.raises(InputError, match="member 0 predicts the class indices"):
        ensemble.predictions(members, x, probabilities=probabilities)


def test_a_bags_members_need_their_subsets_of_features():
    bag = sk.BaggingClassifier(max_features=2, random_state=0).fit(X, Y)
    with pytest.raises(InputError, match="takes 2 features, but X has 4.* ensemble itself"):
        ensemble.predictions(bag.estimators_, X)
