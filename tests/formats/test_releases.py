"""What each release saved, as files and as pickles, opens whole."""

import json
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fixtures.pin import FITS, X, Y, observed
from fixtures.pin_results import DESIGNS, LOGITS, PATHS, READINGS, SURVEY, TRIAL, of_logit, of_path
from support import FIXTURES

import separatrix as sx
from separatrix.moved import NEW_NAMES

every_release = pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-*/estimators")), ids=lambda path: path.parent.name
)


def rounding_of_scores(model, rows):
    """The precomputed kernel's terms cancel nine digits, and each BLAS has its own order."""
    if getattr(model, "kernel", None) != "precomputed":
        return 0.0
    return np.finfo(float).eps * (abs(rows[:, model.support_]) @ abs(model.dual_coef_[0])).max()


def unpickled(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize(
    ("folder", "name"),
    [(path.parent, path.stem) for path in sorted(FIXTURES.glob("format-*/estimators/*.sx"))],
)
@pytest.mark.parametrize(("suffix", "read"), [("sx", sx.load), ("pickle", unpickled)])
def test_an_estimator_loads_predicts_verifies_and_saves(folder, name, suffix, read, tmp_path):
    unfitted, rows, labels = FITS[name]
    expected = json.loads((folder / "expected.json").read_text())[name]
    model = read(folder / f"{name}.{suffix}")
    sx.save(model, tmp_path / "again")
    for copy in (model, sx.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.get_params()) == (type(unfitted), unfitted.get_params())
        seen = observed(copy, rows)
        for key, value in expected.items():
            if np.asarray(value).dtype.kind == "f":
                atol = 1e-11 + (key == "decision_function") * rounding_of_scores(copy, rows)
                np.testing.assert_allclose(seen[key], value, rtol=1e-9, atol=atol, err_msg=key)
            else:
                assert seen[key] == value, key
        assert copy.certificate_.status == ("stationary" if name == "firth" else "optimal")
        assert sx.verify(copy, rows, labels, exact=True).ok


@every_release
def test_a_pickled_proof_and_a_pickled_model_of_the_command_line(folder):
    proof = unpickled(folder / "proof.pickle")
    assert proof.kind == sx.separability(X, Y).kind
    assert sx.verify(proof, X, Y).ok
    model, saved = unpickled(folder / "loaded.pickle"), sx.load(folder.parent / "logistic.sx")
    table = sx.read_data(FIXTURES / "plants.csv")
    np.testing.assert_array_equal(model.predict_proba(table.X), saved.predict_proba(table.X))
    assert sx.verify(model, table.X, table.y, exact=True).ok


with_results = pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-*/results")), ids=lambda path: path.parent.name
)


def our_modules(pickled):
    texts = (text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str))
    return {text for text in texts if text.startswith("separatrix.")}


@with_results
@pytest.mark.parametrize("name", [*PATHS, *LOGITS])
def test_a_pickled_path_or_formula_fit_opens_whole(folder, name):
    expected = json.loads((folder / "expected.json").read_text())[name]
    result = unpickled(folder / f"{name}.pickle")
    if (folder.parent.name, name) == ("format-2", "counts"):  # They ignored its robust errors.
        del expected["tests"]
    again = pickle.dumps(result)
    assert all(module.startswith("separatrix.estimators.") for module in our_modules(again))
    for copy in (result, pickle.loads(again)):
        seen = of_path(copy) if name in PATHS else of_logit(copy)
        for key, value in expected.items():
            np.testing.assert_allclose(seen[key], value, rtol=1e-6, atol=1e-9, err_msg=key)
    if name in PATHS:
        rows = TRIAL[["age", "dose", "time", "n"]]
        assert sx.verify(result.model(4), rows, PATHS[name][0], exact=True).ok
    else:
        assert "Coefficients" in str(result)


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-*/designs")), ids=lambda path: path.parent.name
)
@pytest.mark.parametrize("name", DESIGNS)
def test_an_ordered_or_matched_fit_opens_whole(folder, name):
    expected = json.loads((folder / "expected.json").read_text())[name]
    result, labels = unpickled(folder / f"{name}.pickle"), TRIAL[DESIGNS[name][0].split()[0]]
    for model in (result.model, sx.load(folder / f"{name}.sx")):
        seen = of_logit(result) | {"scores": model.decision_function(TRIAL)}
        for key, value in expected.items():
            np.testing.assert_allclose(seen[key], value, rtol=1e-6, atol=1e-9, err_msg=key)
        assert sx.verify(model, TRIAL, labels, exact=True).ok


@pytest.mark.parametrize("name", ["lasso-path", "limit"])
def test_a_pickle_that_names_moved_modules_opens_in_a_fresh_process(name):
    path = FIXTURES / "format-2" / "results" / f"{name}.pickle"
    assert our_modules(path.read_bytes()) & NEW_NAMES.keys()
    code = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", code], input=path.read_bytes(), check=True)


@with_results
@pytest.mark.parametrize("name", READINGS)
def test_a_saved_model_reads_its_file_as_it_did(folder, name, cli):
    sx.save(sx.load(folder / f"{name}.sx"), "again")
    for model in (folder / f"{name}.sx", "again"):
        cli("predict", model, SURVEY, "--proba", "-o", "scored.csv")
        expected = pd.read_csv(folder / f"{name}.csv")
        pd.testing.assert_frame_equal(pd.read_csv("scored.csv"), expected, rtol=1e-10)
        cli("verify", model, SURVEY, "--exact")


def test_an_enclosure_can_be_pickled():
    model = sx.LogisticRegression().fit(X, Y)
    enclosure = sx.enclose(model, X, Y)
    model.fit(X[:, :2], Y)  # The enclosure is of the model as it was.
    copy = pickle.loads(pickled := pickle.dumps(enclosure))
    assert our_modules(pickled) == {"separatrix.enclosure", "separatrix.estimators.logistic"}
    np.testing.assert_array_equal(copy.coef_radius, enclosure.coef_radius)
    assert copy.certain(X).all()
