"""The help of `fit`, with its flags under topics."""

from typing import Any

from typer.core import TyperCommand

# By the names of the command's parameters.
TOPICS = {
    "Arguments": "data",
    "Columns": "label weight drop categorical feature",
    "Model": "model strength class_weight",
    "Additive models": "pairs increasing decreasing steps",
    "Held-out scores": "cv test time group",
    "Decisions": "positive threshold",
    "Output": "output report as_json",
    "Reading the file": "missing na not_na header encoding decimal dates sheet",
    "Linear models and kernels": "standardize l1_ratio kernel gamma lam norm growth shrinkage",
    "Inference": "formula firth intervals robust reference effects contrast smaller new_rows "
    "diagnostics table",
    "Study designs": "cluster sampling_weight strata ordered matched",
    "Time and machines": "max_time scheduler",
}
REST = "Other options"


class ByTopic(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {p.name: p.get_help_record(ctx) for p in self.get_params(ctx)}
        topics = {
            topic: [records.pop(name) for name in names.split()] for topic, names in TOPICS.items()
        }
        for topic, lines in (topics | {REST: list(records.values())}).items():
            with formatter.section(topic):
                formatter.write_dl([line for line in lines if line is not None])
