"""The results of `fit`, `separate` and `compare`, in words and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Certificate, JointMarginClaim
from separatrix.fit.separability import Separability
from separatrix.models.metrics import Tally
from separatrix.models.model import Model
from separatrix.models.results import Margin, Search, SearchedKernels, Separating, Shapes
from separatrix.models.rules import pairs
from separatrix.readers.schema import Data, counted, listed
from separatrix.report import columns, monitoring, scores, shapes
from separatrix.report.coefficients import INTERCEPT, Summary
from separatrix.report.document import Grid, Section, short
from separatrix.report.inference import Findings
from separatrix.report.kkt import pair_margins
from separatrix.selection.svm_grid import doubt_about_choice
from separatrix.workflow.assessment import Assessment
from separatrix.workflow.comparison import Comparison
from separatrix.workflow.evaluation import Evaluation
from separatrix.workflow.importance import Importance

MAX_FEATURES_SHOWN = 40
MAX_PLANES_SHOWN = 10

MAX_KKT_ROWS = 200
MAX_MULTIPLIERS = 40


@dataclass(frozen=True)
class FitFacts:
    model: Model
    n_rows: int
    tallies: Mapping[str, Tally]
    inference: Summary | Findings | None
    notes: Sequence[str]
    importance: Importance
    held_out: Assessment | None
    answers: Sequence[Section] = ()  # To further questions about a statistician's fit.

    @property
    def certificate(self) -> Certificate:
        assert self.model.certificate is not None
        return self.model.certificate


def _setup(facts: FitFacts) -> str:
    model = facts.model
    if isinstance(facts.inference, Findings) and not model.rule.has_log_odds:
        return facts.inference.title
    if found := model.result(Shapes):
        return shapes.setup(model, found)
    params, search = model.params, model.result(Search)
    chosen = f" by {len(search.scores_)}-fold cross-validation" if search else ""
    chosen = "" if search and np.isnan(search.scores_).all() else chosen
    if model.estimator == "FirthLogisticRegression":
        return "Firth's logistic regression"
    if model.estimator == "LinearDiscriminantAnalysis":
        shrinkage = f", shrinkage {params['shrinkage']}" if params["shrinkage"] else ""
        return f"Linear discriminant analysis{shrinkage}"
    if model.estimator == "SoftmaxRegression":
        penalty = f"{params['norm']} norm to the power {params['growth']:g}"
        return f"Softmax regression, λ = {model.attributes()['lam_']:.4g}{chosen}, {penalty}"
    name, unbounded = "Logistic regression", "no penalty"
    if model.estimator == "SVC":
        gamma = "" if model.coef is not None else f", γ = {model.kernel.gamma:.4g}"
        name, unbounded = f"SVM, {model.kernel.name} kernel{gamma}", "hard margin"
    strength = unbounded if np.isinf(params["C"]) else f"C = {params['C']:.4g}"
    if (
        search
        and chosen
        and (kernels := model.result(SearchedKernels))
        and len(kernels.gammas_) > 1
    ):
        chosen = f", {'both' if len(search.Cs_) > 1 else 'γ'}{chosen}"
    chosen += f", L1 ratio {params['l1_ratio']:g}" if params.get("l1_ratio") else ""
    return f"{name}, {strength}{chosen}"


def _ending(certificate: Certificate) -> str:
    if certificate.status == "at infinity":
        return "No finite optimum: the classes are in quasi-complete separation."
    if not certificate.claim.has_objective:
        residual = f"a residual of {certificate.relative_gap:.2g}"
        return {
            "optimal": "Optimal: solved in closed form.",
            "stationary": f"Stationary: the modified score equations hold to {residual}.",
        }.get(certificate.status, f"Stopped at the {certificate.status}, with {residual}.")
    value = f"objective {certificate.primal:.10g}"
    if certificate.status == "uncertified":
        return f"Uncertified: {value}. This kernel is not positive semidefinite, so none applies."
    opening = (
        "Optimal" if certificate.status == "optimal" else f"Stopped at the {certificate.status}"
    )
    return f"{opening}: {value}, relative gap {certificate.relative_gap:.2g}."


def headline(facts: FitFacts) -> Section:
    model = facts.model
    label = f" of {model.schema.label!r}" if model.schema and model.schema.label else ""
    noun = "feature" if model.basis is None else "column"
    lines = [
        _ending(facts.certificate),
        f"{_setup(facts)}{', on standardised columns' if model.scaling else ''}"
        f"{', with balanced class weights' * bool(model.params.get('class_weight'))}.",
        f"{counted(facts.n_rows, 'row')}, {counted(model.n_features, noun)}, "
        f"{len(model.classes):,} classes{label}: {listed(model.classes.tolist())}.",
    ]
    lines += shapes.gain_over_lines(model)
    lines += filter(None, [scores.threshold_text(model)])
    if margin := model.result(Margin):
        vectors = counted(len(model.support.rows), "support vector")
        lines.append(f"Margin {margin.margin_:.10g} (the full width), with {vectors}.")
        low, high = margin.intercept_interval_
        lines += [f"Any intercept from {low:.6g} to {high:.6g} is optimal."] * bool(low < high)
    elif (
        model.rule.has_pair_planes
        and model.coef is not None
        and len(model.coef) <= MAX_PLANES_SHOWN
    ):
        widths = zip(_plane_names(model.classes, True), pair_margins(model), strict=True)
        lines += [f"Margin {width:.6g} for {name}." for name, width in widths]
    if (found := model.result(Separating)) and found.separates_:
        lines.append(
            f"Loss {found.loss_:.6g}; any loss below log 2 = 0.693 proves separation. "
            f"This model separates the classes, as does every "
            f"minimiser with λ below {found.lam_bound_:.3g}."
        )
    if doubt := doubt_about_choice(model):
        lines.append(doubt)
    elif (search := model.result(Search)) and search.path_gap_ > facts.certificate.tol:
        lines.append(f"Some fits of the search ended with a gap of {search.path_gap_:.2g}.")
    return Section("Result", lines)


def _plane_names(classes: Array, is_pairwise: bool) -> list[str]:
    if is_pairwise:
        return [f"{short(classes[i])} against {short(classes[j])}" for i, j in pairs(len(classes))]
    return [short(label) for label in classes.tolist()]


def _coefficients(
    names: Sequence[str],
    coef: Array,
    intercept: Array,
    planes: list[str],
    order: Array | None = None,
) -> list[str | Grid]:
    notes = []
    shown = np.arange(min(coef.shape[1], MAX_FEATURES_SHOWN))
    if order is not None:
        shown = order
        if coef.shape[1] > MAX_FEATURES_SHOWN:
            shown = order[: MAX_FEATURES_SHOWN // 2]
            shown = shown[coef[:, shown].any(axis=0)]
            notes.append(f"the {len(shown)} most important of {coef.shape[1]:,} features")
    elif coef.shape[1] > MAX_FEATURES_SHOWN:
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


def _notes(notes: Sequence[str]) -> list[Section]:
    return [Section("Notes", notes)] if notes else []


def _by_importance(model: Model, found: Importance) -> Array:
    """The features: those of the columns that matter most first, if all will be shown."""
    assert model.coef is not None and model.schema is not None
    used = np.union1d(
        np.arange(min(model.n_features, MAX_FEATURES_SHOWN)), np.flatnonzero(found.spreads)
    )
    sizes = abs(model.coef[:, used]).max(axis=0) * found.spreads[used]
    ranks = np.zeros(len(used))
    if model.schema.is_table and model.n_features <= MAX_FEATURES_SHOWN:
        for own, value in zip(model.schema.owned(), found.values, strict=True):
            ranks[own] = value
    return used[np.lexsort((-sizes, -ranks))]


def coefficients(facts: FitFacts) -> list[Section]:
    model, inference = facts.model, facts.inference
    if isinstance(inference, Findings):
        return inference.sections()
    if inference is not None:
        return [Section("Coefficients", _inference(inference))]
    if model.coef is None or not model.is_linear:
        return shapes.pairs(model)
    planes = _plane_names(model.classes, model.is_pairwise)
    order, sign = _by_importance(model, facts.importance), 1
    if len(model.coef) == 1 and not model.positive:
        planes, sign = _plane_names(model.classes[::-1], True), -1
    return [
        Section(
            "Coefficients",
            _coefficients(
                model.feature_names(), sign * model.coef, sign * model.intercept, planes, order
            ),
        )
    ]


def assessed(found: Assessment, model: Model, name: str = "held-out") -> Section:
    items = [scores.measures({name: found}, True), *scores.by_class(found, model.classes)]
    items += scores.auc_interval(found.total) if name == "test" else []
    return Section(f"{name.capitalize()} scores", [*items, scores.explained(found)])


def gains(tally: Tally, model: Model, name: str) -> list[Section]:
    items = scores.gains(tally, model)
    return [Section(f"Gains, {name} data", items)] if items else []


def tallied(tallies: Mapping[str, Tally]) -> Section:
    grid = scores.measures({name: Assessment([tally], "") for name, tally in tallies.items()}, True)
    errors = [
        "weight of errors" if any(tally.is_weighted for tally in tallies.values()) else "errors",
        *(scores.count(tally.errors) for tally in tallies.values()),
        scores.count(next(iter(tallies.values())).guessing().errors),
    ]
    caution = "Training scores flatter a model, since it has seen those rows."
    interval = scores.auc_interval(tallies["test"]) if "test" in tallies else []
    return Section("Scores", [Grid(grid.headings, [*grid.rows, errors]), *interval, caution])


def opening(facts: FitFacts) -> list[str]:
    """One sentence on rows that the model has not seen, if there are any."""
    if "test" in facts.tallies:
        return [
            scores.sentence(
                Assessment([facts.tallies["test"]], ""), facts.model, "On the test rows"
            )
        ]
    return [scores.sentence(facts.held_out, facts.model)] if facts.held_out else []


def columns_of(facts: FitFacts) -> list[Section]:
    """Beside a statistician's table they would only be noise."""
    return [] if facts.inference else columns.mattering(facts.model, facts.importance)


def fit(facts: FitFacts, whole: Data | None) -> list[Section]:
    model, found = facts.model, facts.held_out
    shown = [Section("Result", [*opening(facts), *headline(facts).items]), *_notes(facts.notes)]
    shown += [assessed(found, model), *gains(found.total, model, "held-out")] if found else []
    shown += [*columns_of(facts), *coefficients(facts), *facts.answers]
    shown += [tallied(facts.tallies)] if facts.tallies else []
    tallies = {**({"held-out": found.total} if found else {}), **facts.tallies}
    shown += [
        scores.confusion(name, tally, model.classes)
        for name, tally in tallies.items()
        if not (found and name == "training")
    ]
    shown += (
        scores.suspects(found, model.classes, whole)
        if found and whole and len(found.parts) == 1
        else []
    )
    return shown + multipliers(model, whole)


def evaluation(model: Model, scored: Evaluation, by: str | None) -> list[Section]:
    tally, n_rows, notes = scored.tally, scored.n_rows, scored.notes
    found = Assessment([tally], f"scoring all {counted(n_rows, 'row')} of this file")
    lines = [
        scores.sentence(found, model, "On these rows"),
        *filter(None, [scores.threshold_text(model)]),
    ]
    return [
        Section("Result", lines),
        *_notes(notes),
        assessed(found, model, "test"),
        *monitoring.segments(model, scored, by),
        *monitoring.drift(scored),
        *gains(tally, model, "test"),
        scores.confusion("test", tally, model.classes),
    ]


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
    if not model.rule.has_pair_planes or whole is None or len(model.intercept) > MAX_PLANES_SHOWN:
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
        lines = [f"The check is that the equations of this fit hold on the data: {proof.claim}."]
    else:
        is_joint = facts.model.rule.is_one_problem or isinstance(proof.claim, JointMarginClaim)
        is_several = not is_joint and len(facts.model.classes) > 2
        lines = [
            f"This model's objective is {proof.primal:.10g}, and a dual point shows that no model "
            f"of its kind goes below {proof.dual:.10g}. So the optimum lies between them."
            + " These figures are for the worst of the two-class fits."
            * is_several
        ]
    lines += filter(None, [proof.claim.outside_proof()])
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
    is_weighted = any(entry.held_out.total.is_weighted for entry in found.entries)
    training = [
        [
            "weight of errors" if is_weighted else "errors",
            *(f"{entry.training.errors:,.10g}" for entry in found.entries),
        ],
        ["margin", *(scores.figure(entry.margin, ".4g") for entry in found.entries)],
        ["closest row", *(scores.figure(entry.closest, ".4g") for entry in found.entries)],
    ]
    meaning = (
        "The SVM's margin is 2/‖w‖. Other planes have one only if they get every row right. "
        "The closest row's distance to a boundary is negative on the wrong side."
    )
    opening = "Too large to decide separability." if verdict is None else verdict.headline
    return [
        Section("Result", [opening, f"{counted(n_rows, 'row')}. Logistic and SVM use C = 1."]),
        *_notes(notes),
        *(
            [
                Section(
                    "Held-out scores",
                    [scores.measures(held_out, True), scores.explained(found.entries[0].held_out)],
                )
            ]
            if entries
            else []
        ),
        Section("On the training data", [Grid(["", *entries], training), meaning]),
    ]
