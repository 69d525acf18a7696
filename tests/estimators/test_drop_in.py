"""What scripts written for scikit-learn expect of the estimators."""

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from scipy.sparse import csr_array, csr_matrix
from sklearn import covariance, datasets, discriminant_analysis, linear_model, metrics
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import separatrix as sx

X, Y = datasets.load_iris(return_X_y=True)
KINDS = [
    sx.LogisticRegression,
    sx.SoftmaxRegression,
    sx.SVC,
    sx.LinearSVC,
    sx.LinearDiscriminantAnalysis,
]
every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": "l2", "multi_class": "auto"}, {}),
        ({"l1_ratio": None, "multi_class": "multinomial"}, {}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.4}, {"l1_ratio": 0.4}),
        ({"penalty": None}, {"C": np.inf}),
        ({"alpha": 4, "l1_ratio": 1}, {"C": 0.25, "l1_ratio": 1}),
        ({"alpha": 0}, {"C": np.inf}),
        ({"alpha": 4, "C": "deprecated"}, {"C": 0.25}),
        ({"alpha": 1.0, "C": 0.25}, {"C": 0.25}),
    ],
)
def test_other_spellings_mean_the_same(old, new):
    first, second = (sx.LogisticRegression(**given).fit(X[:, 1:2], Y) for given in (old, new))
    assert (first.coef_ == second.coef_).all() and sx.verify(first, X[:, 1:2], Y).ok


@pytest.mark.parametrize(("alphas", "Cs"), [(3, 3), ([4, 0.5, 0], [0.25, 2, np.inf])])
def test_alphas_are_the_reciprocals_of_the_grid(alphas, Cs):
    first = sx.LogisticRegressionCV(alphas=alphas)
    assert not hasattr(first, "alpha_")
    first, second = first.fit(X[:, 1:2], Y), sx.LogisticRegressionCV(Cs).fit(X[:, 1:2], Y)
    assert (first.scores_ == second.scores_).all() and (first.coef_ == second.coef_).all()
    assert first.alpha_ == 1 / second.C_ and (first.alphas_ == 1 / second.Cs_).all()


@pytest.mark.parametrize(
    "model", [sx.LogisticRegression(alpha=4), sx.LogisticRegressionCV(alphas=[4])], ids=repr
)
def test_alpha_is_saved_and_checked(model, tmp_path):
    sx.save(model.fit(X, Y), tmp_path / "m")
    loaded = sx.load(tmp_path / "m")
    assert sx.verify(loaded, X, Y, exact=True).ok
    assert loaded.fit(X, Y).coef_ == pytest.approx(sx.LogisticRegression(0.25).fit(X, Y).coef_)


def test_a_fit_does_not_pass_for_another_alpha():
    model = sx.LogisticRegression(alpha=4).fit(X, Y)
    assert not sx.verify(model.set_params(alpha=2), X, Y).ok


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sx.LogisticRegression(2, alpha=3), "not both"),
        (sx.LogisticRegression(alpha=-1), "alpha must be"),
        (sx.LogisticRegressionCV("auto", alphas=3), "not both"),
        (sx.LogisticRegressionCV(alphas=[1, -1]), "Each of alphas"),
    ],
)
def test_a_wrong_alpha_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


@pytest.mark.skipif(
    "alpha" not in linear_model.LogisticRegression().get_params(), reason="Needs scikit-learn 1.10."
)
def test_alpha_means_what_it_does_in_scikit_learn():
    params = {"solver": "newton-cholesky", "tol": 1e-10}
    for name, given in (
        ("LogisticRegression", {"alpha": 4}),
        ("LogisticRegressionCV", {"alphas": [100, 4], "scoring": "neg_log_loss"}),
    ):
        ours, theirs = (getattr(m, name)(**params, **given).fit(X, Y) for m in (sx, linear_model))
        assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-6)
    assert ours.alpha_ == theirs.alpha_ and (ours.alphas_ == theirs.alphas_).all()


def test_a_grid_over_penalty_and_what_stays_refused():
    search = GridSearchCV(sx.LogisticRegression(0.02), {"penalty": ["l1", "l2"]}).fit(X, Y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        sx.LogisticRegression(multi_class="ovr").fit(X, Y)
    with pytest.raises(ValueError, match="Write penalty='l2'"):
        sx.LogisticRegression("l2").fit(X, Y)


def test_legacy_attributes(tmp_path):
    model = sx.LogisticRegressionCV(Cs=3, cv=4, use_legacy_attributes=True).fit(X, Y)
    sx.save(model, tmp_path / "model.sx")
    for each in (model, sx.load(tmp_path / "model.sx")):
        assert each.C_.shape == (3,) and each.scores_[2].shape == (4, 3)
        assert each.coefs_paths_[0].shape == (4, 3, 5) and sx.verify(each, X, Y).ok


@every_kind
@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_without_weight_stays_and_is_never_predicted(kind, n_classes, tmp_path):
    y = np.where(
        np.arange(150) % 10 == 0, 1, [0, 2, 2 + (n_classes > 3)] @ np.eye(3, dtype=int)[Y].T
    )
    weights = 1.0 * (y != 1)
    model, without = kind().fit(X, y, weights), kind().fit(X[y != 1], y[y != 1])
    sx.save(model, tmp_path / "model.sx")
    for each in (model, sx.load(tmp_path / "model.sx")):
        assert each.classes_.tolist() == list(range(n_classes))
        assert (each.predict(X) == without.predict(X)).all() and sx.verify(each, X, y, weights).ok
        assert each.decision_function(X).shape == (150, n_classes)
        if hasattr(each, "predict_proba"):
            expected = np.insert(without.predict_proba(X), 1, 0, axis=1)
            assert each.predict_proba(X) == pytest.approx(expected)


@every_kind
def test_one_weighted_class_is_always_predicted(kind):
    with pytest.warns(UserWarning, match="Only one class"):
        assert (kind().fit(X, Y, 1.0 * (Y == 1)).predict(X) == 1).all()


@every_kind
def test_bagging_with_a_rare_class(kind):
    rows = slice(0, 101)
    bag = BaggingClassifier(kind(), random_state=0).fit(X[rows], Y[rows])
    assert bag.predict_proba(X).shape == (150, 3) and bag.score(X[:100], Y[:100]) == 1


@pytest.mark.parametrize("solver", ["lsqr", "eigen"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"priors": [0.2, 0.5, 0.3]},
        {"shrinkage": 0.3},
        {"shrinkage": "auto"},
        {"covariance_estimator": covariance.OAS()},
    ],
)
def test_lda_follows_each_solvers_conventions(solver, options):
    libraries = sx, discriminant_analysis
    ours, theirs = (
        lib.LinearDiscriminantAnalysis(solver=solver, **options).fit(X[20:], Y[20:])
        for lib in libraries
    )
    for name in (
        "coef_",
        "intercept_",
        "covariance_",
        *["explained_variance_ratio_"] * (solver == "eigen"),
    ):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name))
    if solver == "eigen":
        assert abs(ours.transform(X)) == pytest.approx(abs(theirs.transform(X)))
    assert sx.verify(ours, X[20:], Y[20:], exact=True).ok
    ours.coef_ = ours.coef_ * 1.001
    assert not sx.verify(ours, X[20:], Y[20:]).ok


def test_coefficients_by_hand():
    model = sx.LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = (
        np.array([[1.0, -1]]),
        np.zeros(1),
        np.array(["a", "b"]),
    )
    assert model.predict([[0, 1], [1, 0]]).tolist() == ["a", "b"]


def test_a_kernel_on_strings():
    words, y = ["aa", "ab", "bb", "b"], [0, 0, 1, 1]
    model = sx.SVC(10, lambda A, B: np.outer(*([w.count("a") for w in side] for side in (A, B))))
    assert model.fit(words, y).predict(["aaa", "bbb"]).tolist() == [0, 1]
    assert sx.verify(model, words, y).ok


@pytest.mark.parametrize("form", [csr_array, csr_matrix])
def test_sparse_attributes_follow_the_input(form):
    model = sx.SVC(kernel="linear").fit(form(X), Y)
    assert {type(a) for a in (model.coef_, model.dual_coef_, model.support_vectors_)} == {form}


@every_kind
def test_arrow_arrays(kind):
    table = pa.table({str(j): X[:, j] for j in range(4)})
    assert (kind().fit(table, pa.array(Y)).predict(table) == kind().fit(X, Y).predict(X)).all()


@every_kind
@pytest.mark.parametrize("form", ["grad", "bfloat16", "jax"])
def test_tensors_on_the_cpu(kind, form):
    xp, rows = pytest.importorskip("jax.numpy" if form == "jax" else "torch"), np.round(X * 4)
    given = xp.asarray(rows, dtype=xp.float32 if form == "grad" else xp.bfloat16)
    given = given.requires_grad_() if form == "grad" else given
    model = kind().fit(given, xp.asarray(Y))
    assert model.score(given, xp.asarray(Y)) == kind().fit(rows, Y).score(rows, Y)


@every_kind
@pytest.mark.parametrize("names", [np.arange(3), np.array(["a", "b", "c"])])
def test_skl2onnx_converts_a_pipeline(kind, names):
    reason = "This skl2onnx cannot be imported beside this scikit-learn."
    to_onnx = pytest.importorskip("skl2onnx", reason=reason, exc_type=ImportError).to_onnx
    rows = X.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), kind()).fit(rows, names[Y])
    session = onnxruntime.InferenceSession(to_onnx(pipeline, rows[:1]).SerializeToString())
    labels, second = session.run(None, {"X": rows})
    method = (
        pipeline.predict_proba if hasattr(pipeline, "predict_proba") else pipeline.decision_function
    )
    assert (labels == pipeline.predict(rows)).all() and second == pytest.approx(
        method(rows), abs=1e-4
    )


def test_score_follows_an_explicit_scoring():
    model = sx.LogisticRegressionCV(3, scoring="f1_macro").fit(X[30:], Y[30:])
    assert model.score(X[30:], Y[30:]) == metrics.f1_score(
        Y[30:], model.predict(X[30:]), average="macro"
    )


def test_groups_reach_the_splitter():
    groups, splitter = np.arange(150) % 7, GroupKFold(3)
    listed = sx.LogisticRegressionCV(3, list(splitter.split(X, Y, groups))).fit(X, Y)
    assert (
        sx.LogisticRegressionCV(3, splitter).fit(X, Y, groups=groups).scores_ == listed.scores_
    ).all()
