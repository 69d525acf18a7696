"""The parameters of the installed scikit-learn's estimators, given to ours of the same name."""

import numpy as np
import pytest
from sklearn import discriminant_analysis, linear_model, svm
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import separatrix as sx

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, Y = load_iris(return_X_y=True)
X = scale(X)
THEIRS = {
    name: getattr(module, name)
    for module in (discriminant_analysis, linear_model, svm)
    for name in module.__all__
    if name in sx.__all__
}


@pytest.mark.parametrize("name", THEIRS)
def test_their_defaults_fit_save_and_verify(name, tmp_path):
    given = THEIRS[name]().get_params()
    ours, theirs = getattr(sx, name)(**given).fit(X, Y), THEIRS[name]().fit(X, Y)
    sx.save(ours, tmp_path / "model.sx")
    assert given.items() <= ours.get_params().items()
    for model in (ours, sx.load(tmp_path / "model.sx")):
        assert sx.verify(model, X, Y).ok
        assert hasattr(model, "predict_proba") == hasattr(theirs, "predict_proba")
        assert np.mean(model.predict(X) == theirs.predict(X)) > 0.95


@pytest.mark.parametrize(
    ("name", "chosen"),
    [("LogisticRegression", {"C": 0.1}), ("LogisticRegressionCV", {"Cs": [0.001, 0.01, 1]})],
)
def test_a_chosen_strength_holds_beside_their_defaults(name, chosen):
    theirs = THEIRS[name](solver="newton-cholesky", tol=1e-10, **chosen).fit(X, Y)
    ours = getattr(sx, name)(**theirs.get_params()).fit(X, Y)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-6)


def test_their_default_scoring_means_the_same():
    theirs = THEIRS["LogisticRegressionCV"](Cs=[0.01, 1], solver="newton-cholesky").fit(X, Y)
    ours = sx.LogisticRegressionCV(**theirs.get_params()).fit(X, Y)
    is_legacy = theirs.get_params().get("use_legacy_attributes", False) == "warn"
    assert isinstance(ours.scores_, dict) == is_legacy
    first, second = (
        np.ravel(model.scores_[0] if isinstance(model.scores_, dict) else model.scores_)
        for model in (ours, theirs)
    )
    assert first == pytest.approx(second)
    assert ours.score(X, Y) == np.mean(ours.predict(X) == Y)


@pytest.mark.parametrize("name", ["LogisticRegression", "LinearDiscriminantAnalysis"])
def test_every_solver_of_theirs_is_taken(name):
    (solvers,) = THEIRS[name]._parameter_constraints["solver"]
    for solver in solvers.options:
        assert getattr(sx, name)(solver=solver).fit(X, Y).score(X, Y) > 0.95
