"""Every storage must reach the in-memory optimum."""

import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from storage_cases import X, assert_same_fit, estimators, y
from support import assert_close

import separatrix as sx
from separatrix.data import dataset
from separatrix.data.block import DenseBlock
from separatrix.data.folds import deal
from separatrix.families.svm import planes
from separatrix.readers import columnar, parquet
from separatrix.readers.schema import Options
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.targets import batches

CHUNKS = ((700, 0, 1, 1500, 799), 12)  # Uneven, empty and single-class blocks.


@estimators
def test_memory_map(make, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "SMALL_MAP", 0)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model, expected = make().fit(mapped, y), make().fit(X, y)
    assert_same_fit(model, expected)
    assert model.score(mapped, y) == pytest.approx(expected.score(X, y), abs=1e-3)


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


SHARES = pd.DataFrame(0.8 * np.eye(3)[y] + 0.2 * np.eye(3)[np.roll(y, 1)], columns=[*"cab"])
TARGETS = np.column_stack([SHARES, X[:, :3] > 0.5])


@pytest.mark.parametrize(
    "model",
    [
        sx.LogisticRegression(0.01, 1, class_weight="balanced"),
        sx.LogisticRegression(np.inf),
        sx.LogisticRegressionCV([1e-5, 1], 2, class_weight={"a": 2}),
    ],
    ids=repr,
)
def test_soft_labels_on_dask(model, client):
    rows, labels = da.from_array(X, CHUNKS), dd.from_pandas(SHARES, npartitions=2)
    found = clone(model).fit(rows, labels)
    assert found.classes_.tolist() == [*"cab"]
    expected = clone(model).fit(X, SHARES)
    assert found.certificate_.primal == pytest.approx(expected.certificate_.primal, 1e-6)
    assert sx.verify(found, rows, labels).ok


@pytest.mark.parametrize(
    ("form", "most_passes"), [(lambda Y: da.from_array(Y, (1000, 1)), 300), (csr_array, 1)]
)
def test_many_targets_on_dask(form, most_passes, client, monkeypatch):
    monkeypatch.setattr(batches, "MOST_PASSES", most_passes)
    Y, weights = TARGETS[:, 2:4], np.arange(len(y)) % 3
    rows, labels = da.from_array(X, CHUNKS), form(Y)
    model = sx.MultiLabelLogisticRegression().fit(rows, labels, weights)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, Y, weights).ok
    assert sx.verify(model, rows, labels, weights).ok
    assert_close(model.predict_proba(rows).compute(), model.predict_proba(X), 1e-12)
    assert model.predict(rows).compute().tolist() == model.predict(X).tolist()


def test_tables_of_labels_on_a_memory_map(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "SMALL_MAP", 0)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    monkeypatch.setattr(DenseBlock, "single", None)  # That would copy the rows.
    assert sx.verify(sx.MultiLabelLogisticRegression().fit(mapped, TARGETS), X, TARGETS).ok
    search = sx.LogisticRegressionCV(2, 2, class_weight={"a": 2}).fit(mapped, SHARES)
    same_folds = PredefinedSplit(deal(SHARES.to_numpy().argmax(axis=1), 2))
    expected = clone(search).set_params(cv=same_folds).fit(X, SHARES)
    assert_close(search.scores_, expected.scores_, 1e-5)
    assert sx.verify(search, X, SHARES).ok


def test_dask_support_vectors_keep_their_row_numbers(client):
    weights = (np.arange(len(y)) % 7 > 0).astype(float)
    model = sx.SVC(kernel="linear").fit(da.from_array(X, CHUNKS), y > 0, weights)
    expected = sx.SVC(kernel="linear").fit(X, y > 0, weights)
    assert model.support_.tolist() == expected.support_.tolist()
    assert_close(model.dual_coef_, expected.dual_coef_, 1e-6)


@estimators
@pytest.mark.parametrize("kind", ["str", "category"])
def test_a_dask_frame_stays_on_the_workers_and_keeps_its_names(make, kind, client, monkeypatch):
    classes = np.array([*("abb" if isinstance(make(), sx.SVC) else "abc")])  # Each plane is slow.
    table = pd.DataFrame(X).add_prefix("c").assign(flag=X[:, 0] > 1, label=classes[y])
    table = table.astype({"label": kind, "c1": "Float64"})
    frame = dd.from_pandas(table, npartitions=3)
    names = list(table.columns[:-1])
    expected = make().fit(table[names], table.label)
    monkeypatch.setattr(dd.DataFrame, "compute", None)
    monkeypatch.setattr(dd.DataFrame, "__array__", None)
    model = make().fit(frame[names], frame.label)
    assert model.feature_names_in_.tolist() == names
    assert_close(model.coef_, expected.coef_, 1e-3)
    assert model.predict(frame[names]).compute().tolist() == model.predict(table[names]).tolist()
    assert model.score(frame[names], frame.label) == model.score(table[names], table.label)
    assert sx.verify(model, frame[names], frame.label).ok
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[names[::-1]])
    with pytest.raises(ValueError, match="do not hold numbers: 'label'"):
        make().fit(frame, frame.label)


@pytest.mark.parametrize("room", [0, np.inf])
@pytest.mark.parametrize("svm", [sx.SVC(1e-3, "linear"), sx.LinearSVC(C=1e-3)])
def test_an_svm_outlives_its_client(svm, room, client, tmp_path, monkeypatch):
    monkeypatch.setattr(planes, "MOST_ENTRIES_TO_FETCH", room)
    labels = y if room else y > 0
    with Client(client.scheduler.address):
        svm.fit(da.from_array(X, CHUNKS), labels)
    assert type(svm).__name__ in svm._repr_html_()
    sx.save(svm, tmp_path / "model.sx")
    for model in (svm, pickle.loads(pickle.dumps(svm)), sx.load(tmp_path / "model.sx")):
        assert sx.verify(model, X, labels).ok
        if isinstance(svm, sx.SVC) and room:
            assert_close(model.support_vectors_, X[model.support_], 0)
        else:
            assert not hasattr(model, "support_vectors_")


@pytest.mark.parametrize("model", [sx.SVC(), sx.FirthLogisticRegression()])
def test_solvers_that_need_memory_say_so(model, client):
    with pytest.raises(ValueError, match="needs the rows in memory"):
        model.fit(da.from_array(X, CHUNKS), y)


@pytest.mark.parametrize("labels", [y, y > 0])
def test_a_lasso_and_its_path_run_on_dask(labels, client):
    rows = da.from_array(X, CHUNKS)
    path = sx.logistic_path(rows, labels, 12, 0.9, standardize=True)
    assert path.relative_gaps.max() <= 1e-6
    assert sx.verify(path.model(-1), X, labels)
    assert sx.verify(sx.LogisticRegression(0.01, 1).fit(rows, labels), X, labels)


@pytest.fixture
def folder(tmp_path):
    frame = pl.DataFrame(X).with_columns(site=pl.Series(["a", "b"] * 1500), label=y > 0)
    (tmp_path / "rows").mkdir()
    for number, part in enumerate(frame.iter_slices(1100)):
        part.write_parquet(tmp_path / "rows" / f"{number}.parquet")
    return tmp_path / "rows"


@pytest.mark.parametrize("flags", ["-C 1", "--standardize", "--model svm", "--model lda", "-C inf"])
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


@pytest.mark.parametrize("flags", ["--missing drop", "--missing drop --na 7", "--missing impute"])
def test_a_wide_streamed_file_counts_its_gaps_as_a_whole_one(
    flags, cli, tmp_path, monkeypatch, rng
):
    table = rng.normal(size=(400, 8))
    table[:5, 2], table[10:13, 4], table[20:30, 5] = np.nan, 7, -999
    frame = pl.DataFrame(table).with_columns(patient_id=np.arange(400), label=np.arange(400) % 2)
    frame.write_parquet(path := tmp_path / "rows.parquet")
    command = "fit", path, "-C", "1", "--cv", "0", *flags.split(), "--json"
    expected = cli(*command)
    for name, value in {"STREAM_ABOVE": 0, "PIECE_ENTRIES": 800, "WIDE": 4}.items():
        monkeypatch.setattr(parquet, name, value)
    found = cli(*command)
    assert (found.json["rows"], found.err) == (expected.json["rows"], expected.err)
    assert_close(found.json["coef"], expected.json["coef"], 1e-3)


def test_a_streamed_file_of_numbers_is_decoded_once_to_learn_it(tmp_path, monkeypatch):
    pl.DataFrame(X).with_columns(label=y > 0).write_parquet(path := tmp_path / "rows.parquet")
    names, convert = [], columnar.from_series
    monkeypatch.setattr(columnar, "from_series", lambda s: names.append(s.name) or convert(s))
    assert parquet.learn(path, Options()).n_rows == len(y)
    assert names.count("column_1") == 1
