"""Every route on a device: array-api-strict's second one, and a GPU where there is one."""

from functools import partial

import array_api_strict as xp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from storage_cases import X, assert_same_fit, estimators, y
from support import blobs

import separatrix as sx
from separatrix.solvers.margin import free_hessian
from separatrix.solvers.newton.hessians import Fidelity
from separatrix.solvers.newton.softmax import SoftmaxHessians


@pytest.fixture(params=["array_api_strict", "torch", "cupy"])
def on_device(request):
    if request.param == "array_api_strict":
        return partial(xp.asarray, device=xp.Device("device1"))
    library = pytest.importorskip(request.param)
    if not library.cuda.is_available():
        pytest.skip("There is no GPU.")
    return partial(library.asarray, device="cuda") if request.param == "torch" else library.asarray


@estimators
def test_on_another_device(make, on_device):
    rows, labels = on_device(X), on_device(y)
    model = make().fit(rows, labels)
    assert_same_fit(model, make().fit(X, y))
    assert model.predict(rows).device == rows.device
    assert model.score(rows, labels) == model.score(X, y)


@pytest.mark.parametrize("make", [sx.LogisticRegression, sx.MultiLabelLogisticRegression])
@pytest.mark.parametrize("k", [2, 3])
def test_a_table_of_labels(make, k, on_device):
    Y = 0.9 * np.eye(k)[y % k] + 0.1 / k
    model = make().fit(on_device(X), on_device(Y))
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, Y).ok


@estimators
def test_rows_on_a_device_without_float64_are_copied_to_the_host(make):
    rows, device = X.astype(np.float32), xp.Device("no_float64")
    given, labels = xp.asarray(rows, device=device), xp.asarray(y, device=device)
    model, expected = make().fit(given, labels), make().fit(rows, y)
    assert_same_fit(model, expected)
    assert (model.predict(given) == expected.predict(rows)).all()
    assert model.score(given, labels) == expected.score(rows, y)
    assert sx.verify(model, given, labels).ok


class Pinned:
    """As a writable array in memory that CUDA has pinned."""

    def __array_namespace__(self, api_version=None):
        raise AssertionError("NumPy can read it.")

    def __dlpack_device__(self):
        return 3, 0

    def __array__(self, dtype=None, copy=None):
        return X


def test_pinned_rows_are_on_the_host():
    assert_same_fit(sx.LinearSVC().fit(Pinned(), y), sx.LinearSVC().fit(X, y))


@estimators
def test_jax_arrays_on_a_gpu_are_copied_to_the_host(make, monkeypatch):
    given = pytest.importorskip("jax.numpy").asarray(X)
    monkeypatch.setattr(type(given), "__dlpack_device__", lambda _: (2, 0))
    assert_same_fit(make().fit(given, y), make().fit(np.asarray(given), y))


@pytest.mark.parametrize("make", [sx.LogisticRegression, lambda: sx.SVC(kernel="linear")])
@pytest.mark.parametrize("k", [2, 5])
def test_at_a_size_that_samples(make, k, on_device):
    rows, labels = blobs(8000, 250, k, spread=12)
    model = make().fit(on_device(rows), labels)
    assert sx.verify(model, rows, labels).ok


@pytest.mark.parametrize(
    "model",
    [
        sx.LogisticRegression(),
        sx.LogisticRegression(0.01, 1),
        sx.LogisticRegression(0.1, standardize=True),
        sx.LogisticRegressionCV(3, 2),
        sx.SoftmaxRegression(1000, "nuclear"),
        sx.SVC(kernel="linear"),
        sx.LinearSVC(C=0.01),
        sx.LinearDiscriminantAnalysis(shrinkage="auto"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_on_digits(model, dtype, on_device):
    rows, labels = load_digits(return_X_y=True)
    rows, labels = rows[labels < 5], labels[labels < 5]
    model.fit(on_device(rows.astype(dtype)), labels)
    assert sx.verify(model, rows, labels).ok


@pytest.mark.parametrize("fidelity", list(Fidelity))
@pytest.mark.parametrize(("n", "d", "k"), [(1797, 64, 10), (300, 700, 3), (3000, 300, 2)])
def test_on_each_rung_of_the_ladder(fidelity, n, d, k, monkeypatch, on_device):
    def begin_there(hessians, *arguments):
        begin(hessians, *arguments)
        hessians.fidelity = fidelity

    begin = SoftmaxHessians.__init__
    monkeypatch.setattr(SoftmaxHessians, "__init__", begin_there)
    rows, labels = blobs(n, d, k, spread=8)
    model = sx.LogisticRegression(0.01).fit(on_device(rows), labels)
    assert sx.verify(model, rows, labels).ok


@pytest.mark.parametrize("C", [0.01, np.inf])
def test_svm_by_products(C, monkeypatch, on_device):
    monkeypatch.setattr(free_hessian, "WIDEST_TO_FACTOR", 10)
    rows, labels = blobs(200, 40, 2)
    model = sx.SVC(C, "linear").fit(on_device(rows), labels)
    assert sx.verify(model, rows, labels).ok
