"""Results from books and papers, on public data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from support import public, public_xy, published

import separatrix as sx


def errors(model, X, y):
    return int((model.predict(X) != y).sum())


@pytest.mark.parametrize(
    ("model", "counts"),
    [(sx.LogisticRegression(C=np.inf), (118, 237)), (sx.LinearDiscriminantAnalysis(), (167, 257))],
)
def test_vowel(model, counts):
    train, test = (public_xy(f"tables/vowel_{part}.csv", "y") for part in ("train", "test"))
    model.fit(*train)
    assert (errors(model, *train), errors(model, *test)) == counts
    assert sx.verify(model, *train, exact=True).ok


def assert_table(summary, row, figure, decimals):
    terms = [term.strip("()") for term in summary.terms]
    for key, table in (("coef", summary.coef), ("se", summary.standard_errors)):
        found = dict(zip(terms, table[row], strict=True))
        assert found == pytest.approx(figure[key], abs=0.5 * 10.0**-decimals)


@pytest.mark.parametrize(
    "terms", ["sbp+tobacco+ldl+famhist+obesity+alcohol+age", "tobacco+ldl+famhist+age"]
)
def test_heart_disease(terms):
    data = sx.read_data(public("tables/saheart.csv"), reference_levels=True)
    frame = pd.DataFrame(data.X, columns=data.feature_names)
    frame = frame[terms.replace("famhist", "famhist=Present").split("+")]
    summary = sx.LogisticRegression(C=np.inf).fit(frame, data.y).summary()
    assert_table(summary, 0, published("saheart", f"~ {terms}"), 3)


@pytest.mark.parametrize(
    "name", ["tables/ucla_admissions.csv", "formats/csv/ucla_admissions_cr.csv"]
)
def test_admissions(cli, name):
    flags = ("--label", "admit", "--categorical", "rank", "-C", "inf", "--json")
    result, figure = cli("fit", public(name), *flags).json, published("admissions", "admit")
    for key, ours in (("coef", "coef"), ("se", "standard_errors")):
        expected = [figure[key][feature] for feature in result["features"]]
        assert result[ours][0] == pytest.approx(expected, abs=1e-6)
    assert result["deviance"] == pytest.approx(figure["deviance"], abs=0.005)


def test_alligators():
    frame, figure = pd.read_csv(public("tables/alligators.csv")), published("alligators", "logit")
    X = pd.get_dummies(frame[["size", "lake"]], prefix_sep="=")
    X = X.rename(columns=lambda name: name.replace("=<", "<"))[list(figure["coef"]["Bird"])[1:]]
    model = sx.LogisticRegression(C=np.inf).fit(X, frame["foodchoice"], frame["freq"])
    summary = model.summary(reference="Fish")
    for row, label in enumerate(summary.classes):
        assert_table(summary, row, {key: figure[key][label] for key in figure}, 2)
    assert summary.deviance == pytest.approx(540.080278, abs=1e-6)


def test_unscaled_shuttle_is_optimal():
    X, y = public_xy("tables/shuttle.csv.gz")
    model = sx.LogisticRegression().fit(X, y)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, y).ok


def test_iris_discriminant_directions():
    X, y = public_xy("tables/iris.csv")
    model, figure = sx.LinearDiscriminantAnalysis().fit(X, y), published("iris", "LDA")
    expected = np.array([list(figure[axis].values()) for axis in ("LD1", "LD2")]).T
    scalings = model.scalings_ * np.sqrt(147 / 150)
    np.testing.assert_allclose(scalings * np.sign(scalings[0] * expected[0]), expected, atol=1e-7)
    assert model.explained_variance_ratio_ == pytest.approx(figure["proportion_of_trace"], abs=5e-5)


@pytest.mark.parametrize(
    ("load", "margin", "count"),
    [
        (lambda: load_breast_cancer(return_X_y=True), 8.2742736851e-05, 31),
        (lambda: public_xy("tables/sonar.csv"), 2.1609062706e-03, 59),
    ],
    ids=["breast-cancer", "sonar"],
)
def test_hard_margin(load, margin, count):
    X, y = load()
    model = sx.SVC(C=np.inf, kernel="linear").fit(X, y)
    assert model.margin_ == pytest.approx(margin, rel=1e-10)
    assert (len(model.support_), errors(model, X, y)) == (count, 0)
    assert sx.verify(model, X, y, exact=True).ok


@pytest.mark.parametrize(
    ("name", "separable"),
    [
        ("digits", True),
        ("libsvm/mushrooms.gz", True),
        ("libsvm/leu.gz", True),
        ("tables/spam.csv.gz", False),
        ("libsvm/a9a.gz", False),
    ],
)
def test_separability(name, separable):
    X, y = load_digits(return_X_y=True) if name == "digits" else public_xy(name)
    result = sx.separability(X, y)
    assert result.separable == separable
    assert sx.verify(result, X, y).ok


def test_endometrial_and_silvapulle_diverge():
    result = sx.separability(*public_xy("tables/endometrial.csv", "HG"))
    assert result.kind == "quasi-complete"
    assert (result.infinite.tolist(), result.infinite_intercept.tolist()) == ([[1, 0, 0]], [0])
    result = sx.separability(*public_xy("tables/silvapulle1981.csv", "y"))
    assert result.kind == "quasi-complete"
    assert (result.infinite.tolist(), result.infinite_intercept.tolist()) == ([[1]], [-1])


def test_lizards_overlap():
    frame = pd.read_csv(public("tables/lizards.csv"))
    X = pd.get_dummies(frame[["height", "diameter", "light", "time"]], drop_first=True)
    y, weights = np.repeat([1, 0], len(X)), np.append(frame["grahami"], frame["opalinus"])
    result = sx.separability(pd.concat([X, X]), y, weights)
    assert (result.kind, result.infinite.any()) == ("overlap", False)


@pytest.mark.parametrize(
    ("gamma", "objective", "rho", "count"),
    [(1 / 13, 100.877292, 0.424508, 132), (0.07, 101.855064, 0.426469, 130)],
)
def test_heart_scale(gamma, objective, rho, count):
    X, y = public_xy("libsvm/heart_scale.gz")
    model = sx.SVC(gamma=gamma).fit(X, y)
    assert (model.certificate_.dual, -model.intercept_[0]) == pytest.approx(
        (objective, rho), abs=2e-6
    )
    assert (len(model.support_), (abs(model.dual_coef_) == 1).sum()) == (count, 107)
    assert errors(model, X, y) == 270 - 234


@pytest.mark.parametrize(
    ("scaled", "C", "gamma", "objective", "right"),
    [
        (False, 1, 0.25, 1061.528967, 2677),
        (True, 1, 0.25, 507.307079, 3845),
        (True, 2, 2, 595.595784, 3875),
    ],
)
def test_astroparticle(scaled, C, gamma, objective, right):
    (X, y), (T, truth) = (public_xy(f"libsvm/svmguide1{part}.gz") for part in ("", ".t"))
    X, T = X.toarray(), T.toarray()
    if scaled:
        X, T = (2 * (rows - X.min(axis=0)) / np.ptp(X, axis=0) - 1 for rows in (X, T))
    model = sx.SVC(C, gamma=gamma).fit(X, y)
    assert model.certificate_.primal == pytest.approx(objective, rel=2e-6)
    assert len(truth) - errors(model, T, truth) == right
    assert sx.verify(model, X, y, exact=True).ok
