"""The same fit on a memory map, Parquet files and Dask workers."""

import json
import os
import resource
import threading
import tracemalloc

import dask.array as da
import numpy as np
import polars as pl
from distributed import Client, LocalCluster, wait

import separatrix as sx
from benchmarks.costs import python
from benchmarks.timing import isolated, timed

PIECE = 100_000


def generated(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((PIECE, 100), np.float32)
    truth = np.random.default_rng(0).normal(size=(100, 3)) / 5
    return X, (X @ truth + rng.gumbel(size=(PIECE, 3))).argmax(axis=1)


def _mapped_fits(folder, sizes):
    resource.setrlimit(resource.RLIMIT_DATA, (1_200_000_000,) * 2)
    X, y = np.load(folder / "X.npy", mmap_mode="r"), np.load(folder / "y.npy")
    sx.LogisticRegression().fit(X[: 2 * PIECE], y[: 2 * PIECE])
    for n in sizes:
        seconds, model = timed(lambda n=n: sx.LogisticRegression().fit(X[:n], y[:n]), 2)
        yield seconds, model.certificate_.status, sx.verify(model, X[:n], y[:n]).ok


def _large_map(sources):
    X = np.lib.format.open_memmap(sources.scratch / "X.npy", "w+", np.float32, (60 * PIECE, 100))
    y = np.empty(len(X), np.int8)
    for i in range(60):
        X[i * PIECE : (i + 1) * PIECE], y[i * PIECE : (i + 1) * PIECE] = generated(i + 1)
    X.flush()
    np.save(sources.scratch / "y.npy", y)
    del X
    results = isolated(_mapped_fits, sources.scratch, (6 * PIECE, 60 * PIECE))
    for n, (seconds, status, verified) in zip((6, 60), results, strict=True):
        task = f"Memory map, {n * PIECE:,} × 100 float32, under 1.2 GB"
        yield [
            task,
            f"{seconds:.3g}",
            f"{status}{', verified' * verified}; {seconds / results[0][0]:.1f}× the first",
        ]
    (sources.scratch / "X.npy").unlink()


def _cluster(workers):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    return LocalCluster(n_workers=workers, memory_limit=None, silence_logs=50, **options)


def _client_memory():
    for count in (2, 20):
        rng = da.random.default_rng(0)
        X = rng.standard_normal((count * PIECE, 50), chunks=(count * PIECE // 2, 50))
        y = (X[:, 0] + rng.standard_normal(len(X), chunks=X.chunks[0][0]) > 0).astype(int)
        tracemalloc.start()
        seconds = timed(lambda X=X, y=y: sx.LogisticRegression().fit(X, y), 1)[0]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [
            f"Dask, {len(X):,} × 50",
            f"{seconds:.3g}",
            f"the client's peak is {peak / 1e6:.1f} MB",
        ]


def run(sources):
    yield ["storage", "seconds", "result"]
    yield from _large_map(sources)  # First: a cluster leaves later processes one thread.
    X, y = sources.load("fashion")
    base, model = timed(lambda: sx.LogisticRegression().fit(X, y), 3)
    optimum = model.certificate_.primal
    yield ["Memory, fashion", f"{base:.3g}", f"objective {optimum:.8g}"]

    def row(name, fit, repeats=2):
        seconds, value = timed(fit, repeats)
        return [
            name,
            f"{seconds:.3g}",
            f"{seconds / base:.1f}× the time; differs by {abs(value / optimum - 1):.0e}",
        ]

    def objective(rows):
        return lambda: sx.LogisticRegression().fit(rows, y).certificate_.primal

    np.save(sources.scratch / "fashion.npy", X)
    yield row("Memory map", objective(np.load(sources.scratch / "fashion.npy", mmap_mode="r")))
    path = sources.scratch / "fashion64.parquet"
    pl.DataFrame(X).with_columns(label=y).write_parquet(path, row_group_size=5000)
    command = python("-m", "separatrix", "fit", path, "--model", "logistic", "--json")
    yield row("Parquet, whole command", lambda: json.loads(command().stdout)["objective"], 1)

    def stored(chunks):
        folder = sources.scratch / f"stack-{chunks}"
        da.to_npy_stack(folder, da.from_array(X, (len(X) // chunks, -1), name=False), 0)
        return folder

    halves, thirds = stored(2), stored(3)
    with _cluster(2) as cluster, Client(cluster):
        rows = da.from_npy_stack(halves, mmap_mode=None).persist()
        wait(rows)
        objective(rows)()  # The workers load their compiled loops.
        yield row("Dask, two one-thread workers", objective(rows), 3)
        yield from _client_memory()
    with _cluster(3) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        killer = threading.Timer(1.5 * base, os.kill, (victim, 9))
        killer.start()
        yield row(
            "Dask, one of three workers killed", objective(da.from_npy_stack(thirds, None)), 1
        )
        assert killer.finished.is_set()
