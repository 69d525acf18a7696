"""The report: one HTML file that needs no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import partial
from html import escape
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import numpy as np

from separatrix.basis import BLANK
from separatrix.certificate import Array, Matrix
from separatrix.errors import MissingExtraError
from separatrix.fit.separability import Separability
from separatrix.models.effects import by_importance, plans_of
from separatrix.models.metrics import Tally
from separatrix.models.model import Model
from separatrix.models.results import Margin, Search
from separatrix.readers.notes import of_kind
from separatrix.readers.schema import Data, listed
from separatrix.report import columns, estimates, scores, sections, shapes, study
from separatrix.report.document import Picture, Section, as_html, printable
from separatrix.report.inference import Findings
from separatrix.report.kkt import kkt_table
from separatrix.workflow.assessment import Assessment
from separatrix.workflow.evaluation import Evaluation

try:
    import jinja2

    from separatrix.report.figures import (
        additive,
        curves,
        effects,
        gallery,
        odds,
        performance,
        planes,
    )
except ImportError:
    raise MissingExtraError("A report", "plot") from None


SMALL_WIDTH = 3.5  # Inches. Three stand side by side, and one fills a phone.
MOST_CURVES, MOST_PANELS, MOST_MAPS = 8, 24, 6
MOST_UNASKED_WORK = 3e8  # Cells times coefficients. Effects and diagnostics then take seconds.


def _figure(picture: Picture) -> str:
    figure, png = gallery.figure_of(picture.draw, height=picture.height), io.BytesIO()
    if picture.is_small:
        figure.set_figwidth(SMALL_WIDTH)
    figure.savefig(
        png, format="png", dpi=170 if picture.is_small else 130, metadata={"Software": None}
    )
    title = escape(printable(figure.axes[0].get_title("left").replace("\n", ". ")))
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return (
        f'<figure class="{"small" if picture.is_small else "wide"}"><img alt="{title}" '
        f'src="{source}"></figure>'
    )


def _page(title: str, summary: Sequence[Section], is_good: bool = True) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["html"] = lambda item: (
        _figure(item) if isinstance(item, Picture) else as_html(item)
    )
    environment.filters["printable"] = printable
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    verdict, *rest = summary
    return template.render(
        title=title,
        verdict=verdict.items,
        is_good=is_good,
        sections=rest,
        version=version("separatrix"),
    )


def _before(pictures: Sequence[Picture], section: Section) -> Section:
    return Section(section.title, [*pictures, *section.items])


def _outcomes(model: Model) -> Array:
    """Of two classes, a legend names the outcome too."""
    if len(model.classes) > 2:
        return model.classes
    return np.array([scores.outcome(model, c, 14) for c in range(2)])


def _with_gains(section: Section, tally: Tally, model: Model) -> Section:
    draw = partial(
        performance.gains, tally=tally, classes=_outcomes(model), positive=model.positive
    )
    text, grid = section.items
    return Section(section.title, [text, Picture(draw, SMALL_WIDTH - 0.5, True), grid])


def _curves(tally: Tally, model: Model) -> list[Picture]:
    drawings = [performance.roc, performance.precision_recall]
    drawings += [performance.calibration] * model.has_probabilities
    if not np.isfinite(tally.auc):
        return []
    shown: Any = {"tally": tally, "classes": _outcomes(model), "positive": model.positive}
    return [Picture(partial(drawing, **shown), SMALL_WIDTH, True) for drawing in drawings]


def _how_good(facts: sections.FitFacts) -> list[Section]:
    model, found, shown = facts.model, facts.held_out, []
    tested = [
        ("test", Assessment([tally], "scoring the test file"))
        for name, tally in facts.tallies.items()
        if name == "test"
    ]
    for name, each in [*tested, *([("held-out", found)] if found else [])]:
        table = scores.confusion(name, each.total, model.classes)
        at = filter(None, [scores.threshold_text(model)])
        shown += [
            _before(_curves(each.total, model), sections.assessed(each, model, name)),
            *(_with_gains(g, each.total, model) for g in sections.gains(each.total, model, name)),
            Section(table.title, [*at, *table.items]),
        ]
    return shown


def _effect_curves(findings: Findings) -> list[Section]:
    names = [findings.variables[place].name for place in effects.curved_columns(findings)]
    pictures = [
        Picture(partial(effects.effect, findings=findings, column=name), 4.2)
        for name in names[:MOST_CURVES]
    ]
    rest = [f"plot.effect draws the others: {listed(names[MOST_CURVES:])}."]
    text = "No one odds ratio describes a spline or an interaction, so each has a curve."
    return [Section("Curves", [text, *pictures, *rest * (len(names) > MOST_CURVES)])] * bool(names)


def _of_findings(findings: Findings, answers: Sequence[Section]) -> list[Section]:
    """With the effects and the diagnostics, whether or not they were asked for."""
    first, *rest = findings.sections()
    count, asked = len(odds.shown_terms(findings)), [section.title for section in answers]
    height = 1.6 + count * (0.4 if any(term.where for term in findings.terms) else 0.3)
    forest = [Picture(lambda ax: odds.forest(ax, findings), height)] * bool(count)
    has_columns, shown = bool(findings.table.values), [_before(forest, first)]
    shown += [*(_effect_curves(findings) if has_columns else ()), *rest]
    is_brief = findings.table.X.size * findings.analysis.rank <= MOST_UNASKED_WORK
    if has_columns and is_brief and findings.model.has_probabilities and study.EFFECTS not in asked:
        shown.append(study.marginal_effects(findings, *estimates.marginal_effects(findings)))
    shown += answers
    if is_brief and study.DIAGNOSTICS not in asked:
        shown.append(study.diagnostics(findings, study.diagnostics_record(findings)))
    return shown


def _shapes(model: Model) -> list[Section]:
    """Each column's curve, and each pair's map."""
    if model.basis is None:
        return []
    ranked = by_importance(model)
    mains, pairs = ([e for e in ranked if e.is_pair == wanted] for wanted in (False, True))
    limits, what = additive.limits_of(model, mains[:MOST_PANELS]), additive.unit_of(model)
    panels = [
        Picture(partial(additive.panel, model=model, effect=effect, limits=limits), 2.7, True)
        for effect in mains[:MOST_PANELS]
    ]
    text = (
        f"What each column adds to the {what}, the most important first and all on one scale. "
        "Grey bars show where the training rows lie. A curve is flat beyond its ends."
    )
    rest = [f"plot.effects draws the other {len(mains) - len(panels):,}."] * (
        len(mains) > len(panels)
    )
    shown = [Section("Curves", [text, *panels, *rest])]
    maps = [
        Picture(partial(additive.pair_map, model=model, effect=effect), 3.2, True)
        for effect in pairs[:MOST_MAPS]
    ]
    return shown + [_before(maps, section) for section in shapes.pairs(model)]


def _why(facts: sections.FitFacts) -> list[Section]:
    model, inference = facts.model, facts.inference
    if isinstance(inference, Findings):
        return _of_findings(inference, facts.answers)
    order, names = facts.importance.order[: columns.MOST_COLUMNS], columns.column_names(model)
    draw = partial(
        performance.importance,
        names=[names[j] for j in order.tolist()],
        values=facts.importance.values[order],
        unit=columns.unit_of(model),
    )
    bars = Picture(draw, 1 + 0.22 * len(order), True)
    return [_before([bars], each) for each in columns.mattering(model, facts.importance)] + (
        sections.coefficients(facts) if inference else _shapes(model)
    )


def fit_page(
    name: str, facts: sections.FitFacts, X: Matrix, labels: Array, whole: Data | None
) -> str:
    """In the order of someone who must decide: how good, why, from what data, and the proof."""
    model, found, result = facts.model, facts.held_out, sections.headline(facts).items
    is_good = facts.certificate.succeeded
    opening = sections.opening(facts)
    if isinstance(facts.inference, Findings):  # A survey's aim is not to label rows.
        opening = [
            facts.inference.headline,
            *opening * (not facts.inference.analysis.request.is_survey),
        ]
    is_plain = facts.certificate.status in ("optimal", "stationary")
    warnings = of_kind(facts.notes, "leak")
    brief = [*opening, *shapes.gain_over_lines(model), *result[: not is_plain]]
    verdict = Section("Result", [*(brief if opening else result), *warnings])
    has_margin = bool(model.result(Margin) or model.rule.has_support_vectors)
    is_plane = model.n_features <= 2
    if is_plane and model.basis is not None:  # Levels and blanks have no place on an axis.
        is_plane = all(c.kind != "category" for c in plans_of(model)) and X.min() > BLANK
    is_drawn = (has_margin or is_plane) and (model.rule.has_log_odds or not facts.inference)
    geometry = [Section("Geometry", [Picture(lambda ax: gallery.of_model(ax, model, X, labels))])]
    geometry *= is_drawn
    leads = is_plane or (has_margin and np.isinf(model.params["C"]))
    first, second = (_why, _how_good) if facts.inference else (_how_good, _why)
    others = [note for note in facts.notes if note not in warnings]
    summary = [
        verdict,
        *[Section("Check the data", others)] * bool(others),
        *geometry * bool(leads),
    ]
    summary += [*first(facts), *second(facts)]
    summary += scores.suspects(found, model.classes, whole) if found and whole else []
    summary.append(Section("What was done to the data", [*result[2:3], *_encoding(model)]))
    proof = sections.certificate(facts)
    pictures = [Picture(lambda ax: curves.stored_validation(ax, model), 3.3)] * bool(
        model.result(Search)
    )
    has_gap = has_margin and curves.has_history(model) and facts.certificate.claim.has_objective
    pictures += [Picture(lambda ax: curves.gap(ax, model), 3.3)] * has_gap
    lines = [line for line in [*result[:2], *result[3:]] if line not in verdict.items]
    hint = ["separatrix plot draws the gap as it fell, and the decision regions."] * (not is_drawn)
    summary.append(Section(proof.title, [*lines, *proof.items, *hint, *pictures]))
    summary += geometry * (not leads)
    summary += sections.coefficients(facts) if model.is_linear and not facts.inference else []
    if training := facts.tallies.get("training"):
        summary.append(sections.tallied({"training": training}))
        summary += [] if found else [scores.confusion("training", training, model.classes)]
    if model.result(Margin) and whole is not None:
        summary.append(sections.kkt(kkt_table(model, X, labels), whole))
    return _page(f"A fit to {name}", summary, is_good and not warnings)


def _encoding(model: Model) -> list[str]:
    texts = [c.name for c in (model.schema.columns if model.schema else ()) if c.kind == "category"]
    lines = [
        f"These columns hold text, and each level has its own effect: {listed(texts)}."
    ] * bool(texts)
    return lines + ["Each number was scaled to unit variance for the fit."] * bool(model.scaling)


def evaluation_page(name: str, summary: Sequence[Section], model: Model, found: Evaluation) -> str:
    def illustrated(section: Section) -> Section:
        if section.title.startswith("Gains,"):
            return _with_gains(section, found.tally, model)
        is_scores = section.title == "Test scores"
        return _before(_curves(found.tally, model), section) if is_scores else section

    has_drifted = any(each.is_large for each in found.drift or ())
    return _page(f"A model on {name}", [*map(illustrated, summary)], not has_drifted)


def _led_by(picture: Picture, summary: Sequence[Section]) -> list[Section]:
    return [summary[0], Section("", [picture]), *summary[1:]]


def separation_page(
    name: str, summary: Sequence[Section], result: Separability, X: Matrix, labels: Array
) -> str:
    picture = Picture(lambda ax: gallery.of_proof(ax, result, X, labels))
    return _page(f"Separability of {name}", [*_led_by(picture, summary), sections.proof(result)])


def comparison_page(
    name: str, summary: Sequence[Section], models: Mapping[str, Model], X: Matrix, labels: Array
) -> str:
    picture = Picture(lambda ax: planes.boundaries(ax, models, X, labels))
    summary = (
        _led_by(picture, summary) if X.shape[1] <= 2 else [*summary, Section("Geometry", [picture])]
    )
    return _page(f"Classifiers compared on {name}", summary)
