"""The results of `fit`, `separate` and `compare`, in words and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Certificate
from separatrix.fit.comparison import Comparison
from separatrix.fit.selection import FOLDS
from separatrix.fit.separability import Separability
from separatrix.models.metrics import TOP, Tally
from separatrix.models.model import Model
from separatrix.models.predictor import pairs
from separatrix.models.results import Margin, Search, Separating
from separatrix.readers.schema import Data, counted, listed
from separatrix.report.coefficients import INTERCEPT, Summary
from separatrix.report.document import Grid, Section, short
from separatrix.report.kkt import pair_margins

MAX_FEATURES_SHOWN = 40
MAX_PLANES_SHOWN = 10
MAX_CLASSES_SHOWN = 12
MAX_KKT_ROWS = 200
MAX_MULTIPLIERS = 40


@dataclass(frozen=True)
class FitFacts:
    model: Model
    n_rows: int
    tallies: Mapping[str, Tally]
    inference: Summary | None
    notes: Sequence[str]

    @property
    def certificate(self) -> Certificate:
        assert self.model.certificate is not None
        return self.model.certificate


def _setup(model: Model) -> str:
    params = model.params
    if model.estimator == "LinearDiscriminantAnalysis":
        shrinkage = f", shrinkage {params['shrinkage']}" if params["shrinkage"] else ""
        return f"Linear discriminant analysis{shrinkage}"
    if model.estimator == "SoftmaxRegression":
        penalty = f"{params['norm']} norm to the power {params['growth']:g}"
        return f"Softmax regression, λ = {model.attributes()['lam_']:.4g}, {penalty}"
    name, unbounded = "Logistic regression", "no penalty"
    if model.estimator == "SVC":
        gamma = "" if model.coef is not None else f", γ = {model.kernel.gamma:.4g}"
        name, unbounded = f"SVM, {model.kernel.name} kernel{gamma}", "hard margin"
    chosen = f" by {FOLDS}-fold cross-validation" if model.result(Search) else ""
    strength = unbounded if np.isinf(params["C"]) else f"C = {params['C']:.4g}"
    return f"{name}, {strength}{chosen}"


def _ending(certificate: Certificate) -> str:
    if not certificate.claim.has_objective and certificate.status == "optimal":
        return "Optimal: solved in closed form."
    value = f"objective {certificate.primal:.10g}"
    if certificate.status == "uncertified":
        return f"Uncertified: {value}. This kernel is not positive semidefinite, so none applies."
    opening = (
        "Optimal" if certificate.status == "optimal" else f"Stopped at the {certificate.status}"
    )
    return f"{opening}: {value}, relative gap {certificate.relative_gap:.2g}."


def _headline(facts: FitFacts) -> Section:
    model = facts.model
    label = f" of {model.schema.label!r}" if model.schema and model.schema.label else ""
    lines = [
        _ending(facts.certificate),
        f"{_setup(model)}{', on standardised columns' if model.scaling else ''}.",
        f"{counted(facts.n_rows, 'row')}, {counted(model.n_features, 'feature')}, "
        f"{len(model.classes):,} classes{label}: {listed(model.classes.tolist())}.",
    ]
    if margin := model.result(Margin):
        vectors = counted(len(model.support.rows), "support vector")
        lines.append(f"Margin {margin.margin_:.10g} (the full width), with {vectors}.")
        low, high = margin.intercept_interval_
        lines += [f"Any intercept from {low:.6g} to {high:.6g} is optimal."] * bool(low < high)
    elif model.rule == "pairs" and model.coef is not None and len(model.coef) <= MAX_PLANES_SHOWN:
        widths = zip(_plane_names(model.classes, True), pair_margins(model), strict=True)
        lines += [f"Margin {width:.6g} for {name}." for name, width in widths]
    if (found := model.result(Separating)) and found.separates_:
        lines.append(
            f"Loss {found.loss_:.6g}; any loss below log 2 = 0.693 proves separation. "
            f"This model separates the classes, as does every "
            f"minimiser with λ below {found.lam_bound_:.3g}."
        )
    if (search := model.result(Search)) and search.path_gap_ > facts.certificate.tol:
        lines.append(f"Some fits of the search ended with a gap of {search.path_gap_:.2g}.")
    return Section("Result", lines)


def _plane_names(classes: Array, is_pairwise: bool) -> list[str]:
    if is_pairwise:
        return [f"{short(classes[i])} against {short(classes[j])}" for i, j in pairs(len(classes))]
    return [short(label) for label in classes.tolist()]


def _coefficients(
    names: Sequence[str], coef: Array, intercept: Array, planes: list[str]
) -> list[str | Grid]:
    notes = []
    shown = np.arange(min(coef.shape[1], MAX_FEATURES_SHOWN))
    if coef.shape[1] > MAX_FEATURES_SHOWN:
        used = np.union1d(shown, np.flatnonzero(coef.any(axis=0)))
        shown = used[np.argsort(-abs(coef[:, used]).max(axis=0), kind="stable")][: len(shown) // 2]
        notes.append(f"the {len(shown)} largest of {coef.shape[1]:,} features")
    if len(planes) > MAX_PLANES_SHOWN:
        notes.append(f"the first {MAX_PLANES_SHOWN} of {len(planes):,} columns")
    table = np.vstack([coef[:, shown].T, intercept])[:, :MAX_PLANES_SHOWN] + 0.0
    terms = [*(names[j] for j in shown.tolist()), INTERCEPT]
    rows = [[term, *(f"{v:.5g}" for v in row)] for term, row in zip(terms, table, strict=True)]
    grid = Grid(["", *planes[:MAX_PLANES_SHOWN]], rows)
    return [grid, f"These are {' and '.join(notes)}; --json gives all."] if notes else [grid]


def _inference(summary: Summary) -> list[str | Grid]:
    grids = [
        Grid(summary.headings, summary.rows(index), f"{label} against {summary.reference}")
        for index, label in enumerate(summary.classes)
    ]
    return [*grids, summary.footer]


def _figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def _scores(tallies: Mapping[str, Tally]) -> list[list[str]]:
    measures: dict[str, list[float | None]] = {
        "accuracy": [t.accuracy for t in tallies.values()],
        "balanced accuracy": [t.balanced_accuracy for t in tallies.values()],
        f"top-{TOP} accuracy": [t.top_accuracy for t in tallies.values()],
        "log-loss": [t.log_loss for t in tallies.values()],
    }
    return [
        [name, *map(_figure, values)]
        for name, values in measures.items()
        if any(value is not None for value in values)
    ]


def _confusion(name: str, tally: Tally, classes: Array) -> Section:
    labels, table = [*map(str, classes.tolist()), "(unseen)"], tally.confusion
    if len(classes) <= MAX_CLASSES_SHOWN:
        rows = [
            [label, *(f"{count:.10g}" for count in row)]
            for label, row in zip(labels, table if table[-1].any() else table[:-1], strict=False)
        ]
        grid = Grid(["true \\ predicted", *map(short, labels[:-1])], rows)
        return Section(f"Confusion matrix, {name} data", [grid])
    wrong = np.where(np.eye(len(table), len(classes)), 0, table)
    worst = np.argsort(-wrong, axis=None, kind="stable")[:MAX_CLASSES_SHOWN]
    rows = [
        [labels[i], labels[j], f"{wrong[i, j]:.10g}"]
        for i, j in zip(*np.unravel_index(worst, wrong.shape), strict=True)
        if wrong[i, j]
    ]
    items: list[str | Grid] = [Grid(["true", "predicted", "rows"], rows)] if rows else ["None."]
    return Section(f"Commonest cells of the confusion matrix, {name} data", items)


def _notes(notes: Sequence[str]) -> list[Section]:
    return [Section("Notes", notes)] if notes else []


def fit(facts: FitFacts) -> list[Section]:
    model, tallies = facts.model, facts.tallies
    sections = [_headline(facts), *_notes(facts.notes)]
    if facts.inference is not None:
        sections.append(Section("Coefficients", _inference(facts.inference)))
    elif model.coef is not None:
        planes = _plane_names(model.classes, model.rule == "pairs" or len(model.coef) == 1)
        items = _coefficients(model.feature_names(), model.coef, model.intercept, planes)
        sections.append(Section("Coefficients", items))
    errors = ["errors", *(f"{tally.errors:,.10g}" for tally in tallies.values())]
    sections.append(Section("Scores", [Grid(["", *tallies], [errors, *_scores(tallies)])]))
    return sections + [_confusion(name, tally, model.classes) for name, tally in tallies.items()]


def kkt(table: np.recarray, whole: Data) -> Section:
    shown = table[np.lexsort((abs(table.functional_margin - 1), table.multiplier == 0))]
    rows = [
        [str(whole.lines[row]), f"{alpha:.6g}", f"{margin:.6g}", f"{slackness:.2g}", role]
        for row, alpha, margin, slackness, role in shown[:MAX_KKT_ROWS].tolist()
    ]
    part = f" The first {MAX_KKT_ROWS} of {len(table):,} rows." * (len(table) > MAX_KKT_ROWS)
    text = (
        "At the optimum, a row has a positive multiplier only if its functional margin y·f(x) is "
        f"at most 1, so each slackness product is zero. Support vectors come first.{part}"
    )
    grid = Grid([whole.unit, "multiplier", "functional margin", "slackness", "role"], rows)
    return Section("KKT table", [text, grid])


def multipliers(model: Model, whole: Data | None) -> list[Section]:
    """Those of an SVM that is small enough to follow by hand."""
    if model.rule != "pairs" or whole is None or len(model.intercept) > MAX_PLANES_SHOWN:
        return []
    support, names = model.support, _plane_names(model.classes, True)
    rows = [
        [name, str(whole.lines[row]), f"{abs(value):.6g}"]
        for name, (places, values) in zip(names, model.multipliers(), strict=True)
        for row, value in sorted(
            zip(support.rows[places[: MAX_MULTIPLIERS + 1]].tolist(), values, strict=False)
        )
    ]
    grid = Grid(["plane", whole.unit, "multiplier α"], rows)
    return [Section("Support vectors", [grid])] if 0 < len(rows) <= MAX_MULTIPLIERS else []


def certificate(facts: FitFacts) -> Section:
    proof = facts.certificate
    if proof.status == "uncertified":
        return Section("Certificate", ["None applies to this kernel."])
    if not proof.claim.has_objective:
        lines = ["LDA solves linear equations, so the check is that they hold on the data."]
    else:
        is_several = facts.model.rule != "softmax" and len(facts.model.classes) > 2
        lines = [
            f"This model's objective is {proof.primal:.10g}, and a dual point shows that no model "
            f"of its kind goes below {proof.dual:.10g}. So it is within a share of "
            f"{proof.relative_gap:.2g} of the best possible."
            + " These figures are for the worst of the two-class fits."
            * is_several
        ]
    lines.append(
        "To check this, save the model with -o and run: separatrix verify MODEL DATA --exact. "
        "The certificate is about the training data; it does not promise accuracy on new rows."
    )
    return Section("Certificate", lines)


def proof(result: Separability) -> Section:
    evidence = {
        "complete": "a rule under which every row scores strictly highest in its own class",
        "quasi-complete": "a rule that gets no row wrong, and positive weights that balance the "
        "rows on its boundary, so that no rule can move them all to their own side",
        "overlap": "positive weights that balance the rows, so that any rule which favours some "
        "of them counts against others",
    }
    how = "To check it, save it with -o and run: separatrix verify PROOF DATA."
    return Section("Certificate", [f"The proof is {evidence[result.kind]}. It is exact. {how}"])


def separation(result: Separability, whole: Data) -> list[Section]:
    lines = result.explain(whole.lines, f"{whole.unit}s").split("\n")
    sections = [Section("Result", lines), *_notes(whole.notes)]
    if result.coef is not None and result.intercept is not None:
        planes = _plane_names(result.classes, len(result.classes) == 2)
        title = "A separator, rounded" if result.separable else "A direction of divergence, rounded"
        items = _coefficients(whole.feature_names, result.coef, result.intercept, planes)
        sections.append(Section(title, items))
    return sections


def comparison(
    found: Comparison, verdict: Separability | None, n_rows: int, notes: Sequence[str]
) -> list[Section]:
    entries = {entry.name: entry for entry in found.entries}
    held_out = {name: entry.held_out for name, entry in entries.items()}
    training = [
        ["errors", *(f"{entry.training.errors:,.10g}" for entry in found.entries)],
        ["margin", *(_figure(entry.margin, ".4g") for entry in found.entries)],
        ["closest row", *(_figure(entry.closest, ".4g") for entry in found.entries)],
    ]
    meaning = (
        "The SVM's margin is 2/‖w‖. The others have one only if they get every row right. "
        "The closest row's distance to a boundary is negative on the wrong side."
    )
    opening = "Too large to decide separability." if verdict is None else verdict.headline
    return [
        Section("Result", [opening, f"{counted(n_rows, 'row')}. Logistic and SVM use C = 1."]),
        *_notes(notes),
        Section(
            f"Cross-validated scores, {FOLDS} folds", [Grid(["", *entries], _scores(held_out))]
        ),
        Section("On the training data", [Grid(["", *entries], training), meaning]),
    ]
