"""Prints each suite as a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    cliffs,
    cores,
    costs,
    everyday,
    gpu,
    grids,
    inference,
    paths,
    races,
    storage,
    stress,
    tables,
    targets,
)
from benchmarks.datasets import Sources

SUITES = {
    "everyday": everyday.everyday,
    "svms": everyday.svms,
    "nu": everyday.nu_svms,
    "grid": grids.grid,
    "sizes": everyday.sizes,
    "tables": tables.tables,
    "other-tables": tables.other_tables,
    "table-sizes": tables.table_sizes,
    "ebm": tables.ebm,
    "threads": cores.threads,
    "busy": cores.busy,
    "sparse": cores.sparse_rows,
    "workloads": races.workloads,
    "general": races.general,
    "lasso": races.lasso,
    "paths": paths.paths,
    "groups": paths.groups,
    "cv": paths.cross_validation,
    "targets": targets.run,
    "inference": inference.inference,
    "loo": inference.leave_one_out,
    "scoring": inference.scoring,
    "tasks": costs.tasks,
    "proofs": costs.proofs,
    "profile": costs.profile,
    "memory": costs.memory,
    "storage": storage.run,
    "cliffs": cliffs.cliffs,
    "stress": stress.run,
}
ON_REQUEST = {"gpu": gpu.run, "many": cores.many_threads}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)} (the default), gpu or many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as scratch:
        sources = Sources(arguments.data.resolve(), Path(scratch).resolve())
        for name in arguments.suites or SUITES:
            print(f"\n## {name}\n")
            for number, row in enumerate((SUITES | ON_REQUEST)[name](sources)):
                print("|", " | ".join(map(str, row)), "|", flush=True)
                if number == 0:
                    print("|---" * len(row) + "|")
