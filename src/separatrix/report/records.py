"""What `--json` prints. These keys are part of the interface."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np

from separatrix.fit.separability import Separability
from separatrix.models.effects import Effect, effects_of, entry_names
from separatrix.models.metrics import Tally
from separatrix.models.model import Model
from separatrix.models.results import Margin, Shapes
from separatrix.readers.schema import Data
from separatrix.report.coefficients import Summary
from separatrix.report.columns import column_names
from separatrix.report.inference import Findings
from separatrix.report.sections import FitFacts
from separatrix.workflow.assessment import Assessment
from separatrix.workflow.comparison import Comparison
from separatrix.workflow.evaluation import Evaluation


def _measures(value: Callable[[str], Any]) -> dict[str, Any]:
    keys = ("accuracy", "balanced_accuracy", "auc", "ks", "log_loss", "brier")
    found = {key: value(key) for key in keys} | {"top5_accuracy": value("top_accuracy")}
    return found | {"precision": value("precision"), "recall": value("recall")}


def _gains(tally: Tally, model: Model) -> dict[str, Any]:
    is_ranked = tally.n_classes == 2 and tally.rows
    return {"gains": tally.ranking(model.positive).gains() if is_ranked else None}


def scores(tally: Tally, model: Model) -> dict[str, Any]:
    found = _measures(partial(getattr, tally)) | _gains(tally, model)
    return found | {"confusion": tally.confusion[:-1]}


def _test_scores(tally: Tally, model: Model) -> dict[str, Any]:
    return scores(tally, model) | dict(
        zip(("auc_lower", "auc_upper"), tally.auc_interval, strict=True)
    )


def _held_out(found: Assessment, model: Model) -> dict[str, Any]:
    return _measures(found.value) | {
        **_gains(found.total, model),
        "confusion": found.total.confusion[:-1],
        "errors": found.total.errors,
        "method": found.method,
        "spread": _measures(found.spread),
        "guessing": _measures(partial(getattr, found.total.guessing())),
    }


def evaluation(model: Model, found: Evaluation, by: str | None) -> dict[str, Any]:
    tally = found.tally
    facts = {
        "rows": found.n_rows,
        "weight": tally.weight,
        "classes": model.classes,
        "errors": tally.errors,
        "threshold": model.threshold,
    }
    drift = [{"column": each.column, "value": each.value} for each in found.drift or ()]
    facts |= _test_scores(tally, model) | {"guessing": scores(tally.guessing(), model)}
    segments = {
        name: {"rows": own.n_rows, "weight": own.tally.weight, "errors": own.tally.errors}
        | _test_scores(own.tally, model)
        for name, own in found.segments.items()
    }
    return facts | {"drift": drift or None} | ({"by": segments} if by else {})


def _effect(effect: Effect) -> dict[str, Any]:
    names = [entry_names(*pair) for pair in zip(effect.term.axes, effect.columns, strict=True)]
    return {
        "columns": [column.name for column in effect.columns],
        "bins": names,
        "scores": effect.table.T.reshape(-1, *effect.term.shape),
        "rows": effect.counts.reshape(effect.term.shape),
    }


def _additive(model: Model, shapes: Shapes) -> dict[str, Any]:
    """Its coefficients are of features that have no names, so its effects stand for them."""
    effects = effects_of(model)
    return {
        "coef": None,
        "C": shapes.C_,
        "terms": [_effect(effect) for effect in effects],
        "pairs": [[column.name for column in e.columns] for e in effects if e.is_pair],
        "search": {"log_loss": shapes.loss, "straight_log_loss": shapes.straight_loss},
    }


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def plain(value: Any) -> Any:
    """A record as an object, and a table's columns as a list of rows."""
    if is_dataclass(value):
        return vars(value)
    return None if value is None else _records(value)


def _findings(findings: Findings) -> dict[str, Any]:
    """JSON has no infinity, so such values are null, and `infinite` gives their signs."""
    analysis, columns, model = findings.analysis, findings.columns, findings.model
    labels = list(dict.fromkeys(entry.label for entry in analysis.entries)) or [None]
    coef, errors = np.zeros((2, len(labels), model.n_features + 1))
    errors[:], coef[:, len(analysis.kept) - 1 : -1] = np.nan, 1  # An offset's.
    coef[:, -1] = 0 if model.rule.has_log_odds else np.nan
    for entry, *values in zip(analysis.entries, analysis.coef, analysis.errors, strict=True):
        if entry.feature is not None:
            place = labels.index(entry.label), entry.feature
            coef[place], errors[place] = values
    classes = model.classes.tolist()
    reference = classes[analysis.request.reference]
    summary = Summary(
        reference, [], [], coef, errors, findings.aliased, findings.deviance, np.nan, 0.95
    )
    signs = np.where(np.isinf(columns["coef"]), np.sign(columns["coef"]), 0).astype(int)
    return _inference(summary, classes) | {
        "table": _records(columns | {"infinite": signs}),
        "tests": _records(findings.tests),
        "covariance": analysis.covariance[np.ix_(findings.order, findings.order)],
        "aic": findings.aic,
        "bic": findings.bic,
        "proportional_odds": plain(findings.proportional_odds),
        "infinite": findings.labels(np.isinf(columns["coef"])),
        "undetermined": findings.labels(np.isnan(columns["coef"])),
    }


def _inference(summary: Summary, classes: list[Any]) -> dict[str, Any]:
    """With more than two classes, the reference keeps its row, of zeros."""
    coef, errors = summary.coef, summary.standard_errors
    if len(coef) > 1:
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
    training = facts.tallies.get("training")
    shown = model.attributes()
    support = np.sort(model.support.rows) if model.result(Margin) else None
    record = {
        "estimator": model.estimator,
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
        "train_errors": training and training.errors,
        "test_errors": test and test.errors,
        "train": training and scores(training, model),
        "test": test and _test_scores(test, model),
        "margin": shown.get("margin_"),
        "support": support if support is None or whole is None else whole.positions[support],
        "standard_errors": None,
        "threshold": model.threshold,
        "positive": model.classes[model.positive] if len(model.classes) == 2 else None,
    }
    names, values = column_names(model), facts.importance.values
    order = np.argsort(-values, kind="stable").tolist()
    record["importance"] = [
        {"column": names[j], "value": value}
        for j, value in zip(order, values[order].tolist(), strict=True)
    ]
    record |= {"held_out": _held_out(facts.held_out, model)} if facts.held_out else {}
    record |= _additive(model, shapes) if (shapes := model.result(Shapes)) else {}
    if isinstance(facts.inference, Findings):
        return record | {"rows": facts.inference.n_rows} | _findings(facts.inference)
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
                "cross_validated": scores(entry.held_out.total, entry.model),
                "held_out": _held_out(entry.held_out, entry.model),
                "margin": entry.margin,
                "closest_row": entry.closest,
            }
            for entry in found.entries
        },
    }
