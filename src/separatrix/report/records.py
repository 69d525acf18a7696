"""What `--json` prints. These keys are part of the interface."""

from typing import Any

import numpy as np

from separatrix.fit.comparison import Comparison
from separatrix.fit.separability import Separability
from separatrix.models.metrics import Tally
from separatrix.models.results import Margin
from separatrix.readers.schema import Data
from separatrix.report.coefficients import Summary
from separatrix.report.sections import FitFacts


def _scores(tally: Tally) -> dict[str, Any]:
    return {
        "accuracy": tally.accuracy,
        "balanced_accuracy": tally.balanced_accuracy,
        "log_loss": tally.log_loss,
        "top5_accuracy": tally.top_accuracy,
        "confusion": tally.confusion[:-1],
    }


def _inference(summary: Summary, classes: list[Any]) -> dict[str, Any]:
    """With more than two classes, the reference keeps its row, of zeros."""
    coef, errors = summary.coef, summary.standard_errors
    if len(classes) > 2:
        base = classes.index(summary.reference)
        coef, errors = (np.insert(table, base, 0.0, axis=0) for table in (coef, errors))
    return {
        "coef": coef[:, :-1],
        "intercept": coef[:, -1],
        "standard_errors": errors[:, :-1],
        "intercept_standard_errors": errors[:, -1],
        "reference": summary.reference,
        "aliased": summary.aliased,
        "deviance": summary.deviance,
    }


def fit(facts: FitFacts, whole: Data | None) -> dict[str, Any]:
    model, certificate, test = facts.model, facts.certificate, facts.tallies.get("test")
    shown = model.attributes()
    support = np.sort(model.support.rows) if model.result(Margin) else None
    record = {
        "rows": facts.n_rows,
        "label": model.schema and model.schema.label,
        "features": list(model.feature_names()),
        "classes": model.classes,
        "coef": model.coef,
        "intercept": model.intercept,
        "C": model.params.get("C"),
        "lam": shown.get("lam_"),
        "objective": certificate.primal if certificate.claim.has_objective else None,
        "relative_gap": certificate.relative_gap,
        "status": certificate.status,
        "train_errors": facts.tallies["training"].errors,
        "test_errors": test and test.errors,
        "train": _scores(facts.tallies["training"]),
        "test": test and _scores(test),
        "margin": shown.get("margin_"),
        "support": support if support is None or whole is None else whole.positions[support],
        "standard_errors": None,
    }
    return record | (_inference(facts.inference, model.classes.tolist()) if facts.inference else {})


def separation(result: Separability, whole: Data) -> dict[str, Any]:
    return {
        "separable": result.separable,
        "kind": result.kind,
        "infinite": result.infinite_names,
        "rows": len(whole.lines),
        "features": list(whole.feature_names),
        "classes": result.classes,
        "coef": result.coef,
        "intercept": result.intercept,
        "conflict_rows": whole.positions[result.conflict_rows],
        "boundary_rows": whole.positions[result.boundary_rows],
        "common_point": result.common_point,
        "fragile": result.fragile,
    }


def comparison(found: Comparison, verdict: Separability | None, n_rows: int) -> dict[str, Any]:
    return {
        "rows": n_rows,
        "separable": None if verdict is None else verdict.separable,
        "kind": None if verdict is None else verdict.kind,
        "models": {
            entry.name: {
                "train_errors": entry.training.errors,
                "cross_validated": _scores(entry.held_out),
                "margin": entry.margin,
                "closest_row": entry.closest,
            }
            for entry in found.entries
        },
    }
