"""Every estimator in the real MLflow, skops and shap. `make integrations` installs them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import blobs

import separatrix as sx

ESTIMATORS = [name for name in sx.__all__ if hasattr(getattr(sx, name), "fit")]
ROWS, Y = blobs(90, 3, 2, 2.0)
X = pd.DataFrame(ROWS, columns=["a", "b", "c"])
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def fitted(name):
    y = np.column_stack([Y, np.roll(Y, 1)]) if name.startswith("MultiLabel") else Y
    return getattr(sx, name)().fit(X, y), y


def own_type(model):
    return f"{type(model).__module__}.{type(model).__name__}"


@every_estimator
def test_skops_needs_to_trust_only_the_estimator(name):
    skops, (model, y) = pytest.importorskip("skops.io"), fitted(name)
    raw = skops.dumps(model)
    assert skops.get_untrusted_types(data=raw) == [own_type(model)]
    copy = skops.loads(raw, trusted=[type(model)])
    assert_array_equal(copy.decision_function(X), model.decision_function(X))
    assert sx.verify(copy, X, y).ok


@every_estimator
def test_mlflow_saves_and_serves(name, tmp_path, monkeypatch):
    mlflow, (model, y) = pytest.importorskip("mlflow"), fitted(name)
    monkeypatch.chdir(tmp_path)
    mlflow.sklearn.save_model(
        model, "saved", skops_trusted_types=[own_type(model)], pip_requirements=["skops"]
    )
    assert_array_equal(mlflow.pyfunc.load_model("saved").predict(X), model.predict(X))
    assert sx.verify(mlflow.sklearn.load_model("saved"), X, y).ok


def test_mlflow_still_needs_that_argument(tmp_path, monkeypatch):
    """If this fails, the manual's reason for the argument is out of date."""
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mlflow.MlflowException, match="skops_trusted_types"):
        mlflow.sklearn.save_model(fitted("LogisticRegression")[0], "saved")


@pytest.mark.parametrize(
    "name",
    ["LogisticRegression", "LinearSVC", "LinearDiscriminantAnalysis", "LogisticRegressionCV"],
)
def test_shap_reads_a_linear_model_itself(name):
    shap, (model, _) = pytest.importorskip("shap"), fitted(name)
    assert_allclose(shap.Explainer(model, X)(X).values, model.coef_ * (ROWS - ROWS.mean(axis=0)))


@pytest.mark.parametrize("name", ["SVC", "AdditiveClassifier"])
def test_shap_explains_any_other_through_its_scores(name):
    shap, (model, _) = pytest.importorskip("shap"), fitted(name)
    found = shap.Explainer(model.decision_function, X)(X[:5])
    assert_allclose(found.base_values + found.values.sum(axis=1), model.decision_function(X[:5]))
