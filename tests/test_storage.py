"""Every storage must reach the in-memory optimum."""

import os

import array_api_strict as xp
import dask.array as da
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from support import assert_close, blobs

import separatrix as sx
from separatrix.data import dataset
from separatrix.readers import parquet
from separatrix.solvers.monitor import Monitor

X, y = blobs(3000, 12, 3, spread=3)
X, y = X[np.argsort(y, kind="stable")].astype(np.float32), np.sort(y)
CHUNKS = ((700, 0, 1, 1500, 799), 12)  # Uneven, empty and single-class blocks.
estimators = pytest.mark.parametrize(
    "make",
    [
        sx.LogisticRegression,
        lambda: sx.LogisticRegression(C=np.inf),
        lambda: sx.LogisticRegressionCV([1e-5, 0.01], 2),
        lambda: sx.SVC(0.1, "linear"),
        sx.LinearDiscriminantAnalysis,
    ],
    ids=["ridge", "unpenalised", "path", "svm", "lda"],
)


def assert_same_fit(model, expected, y=y):
    assert model.certificate_.status == "optimal"
    assert_close(model.coef_, expected.coef_, 1e-3)
    assert sx.verify(model, X, y).ok


@estimators
def test_memory_map(make, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "SMALL_MAP", 0)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model, expected = make().fit(mapped, y), make().fit(X, y)
    assert_same_fit(model, expected)
    assert model.score(mapped, y) == pytest.approx(expected.score(X, y), abs=1e-3)


@estimators
def test_array_api_on_another_device(make):
    device = xp.Device("device1")
    rows, labels = xp.asarray(X, device=device), xp.asarray(y, device=device)
    model = make().fit(rows, labels)
    assert_same_fit(model, make().fit(X, y))
    assert model.predict(rows).device == device
    assert model.score(rows, labels) == model.score(X, y)


@pytest.mark.parametrize("make", [sx.LogisticRegression, lambda: sx.SVC(kernel="linear")])
@pytest.mark.parametrize("k", [2, 5])
def test_array_api_at_a_size_that_samples(make, k):
    rows, labels = blobs(8000, 250, k, spread=12)
    model = make().fit(xp.asarray(rows, device=xp.Device("device1")), labels)
    assert sx.verify(model, rows, labels).ok


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=3, **options) as cluster, Client(cluster) as client:
        yield client


@estimators
def test_dask(make, client):
    rows, labels = da.from_array(X, CHUNKS), da.from_array(y, 1000)
    model = make().fit(rows, labels)
    assert_same_fit(model, make().fit(X, y))
    assert model.predict(rows).compute().tolist() == model.predict(X).tolist()
    assert sx.verify(model, rows, labels).ok


def test_dask_support_vectors_keep_their_row_numbers(client):
    weights = (np.arange(len(y)) % 7 > 0).astype(float)
    model = sx.SVC(kernel="linear").fit(da.from_array(X, CHUNKS), y > 0, weights)
    expected = sx.SVC(kernel="linear").fit(X, y > 0, weights)
    assert model.support_.tolist() == expected.support_.tolist()
    assert_close(model.dual_coef_, expected.dual_coef_, 1e-6)


@pytest.mark.parametrize("model", [sx.SVC(), sx.LogisticRegression(l1_ratio=1)])
def test_solvers_that_need_memory_say_so(model, client):
    with pytest.raises(ValueError, match="needs the rows in memory"):
        model.fit(da.from_array(X, CHUNKS), y)


@pytest.fixture
def folder(tmp_path):
    frame = pl.DataFrame(X).with_columns(site=pl.Series(["a", "b"] * 1500), label=y > 0)
    (tmp_path / "rows").mkdir()
    for number, part in enumerate(frame.iter_slices(1100)):
        part.write_parquet(tmp_path / "rows" / f"{number}.parquet")
    return tmp_path / "rows"


@pytest.mark.parametrize("flags", ["", "--standardize", "--model svm", "--model lda", "-C inf"])
def test_parquet_streamed_and_on_a_cluster(cli, folder, client, monkeypatch, flags):
    expected = cli("fit", folder, *flags.split(), "-o", "m", "--json").json
    predictions = cli("predict", "m", folder).out
    monkeypatch.setattr(parquet, "STREAM_ABOVE", 0)
    monkeypatch.setattr(parquet, "PIECE_ENTRIES", 10_000)
    for place in ([], ["--scheduler", client.scheduler.address]):
        result = cli("fit", folder, *flags.split(), *place, "-o", "m", "--json").json
        assert (result["rows"], result["train_errors"]) == (3000, expected["train_errors"])
        assert_close(result["coef"], expected["coef"], 1e-6)
        assert cli("verify", "m", folder, "--json").json["ok"]
        assert cli("predict", "m", folder).out == predictions


@pytest.mark.parametrize("make", [sx.LogisticRegression, lambda: sx.SVC(kernel="linear")])
def test_a_dead_worker_costs_only_time(make, client, monkeypatch):
    expected, report, killed = make().fit(X, y > 0), Monitor.report, []

    def report_and_kill(monitor, gap):
        report(monitor, gap)
        if len(monitor.history) == 3 and not killed:
            held = client.has_what()
            busiest = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], 9)

    monkeypatch.setattr(Monitor, "report", report_and_kill)
    client.wait_for_workers(3)
    model = make().fit(da.from_array(X, CHUNKS), y > 0)
    assert killed
    assert_same_fit(model, expected, y > 0)
