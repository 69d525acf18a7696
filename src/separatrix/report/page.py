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

from separatrix.certificate import Array, Matrix
from separatrix.errors import MissingExtraError
from separatrix.fit.separability import Separability
from separatrix.models.metrics import Tally
from separatrix.models.model import Model
from separatrix.models.results import Margin, Search
from separatrix.readers.schema import Data, listed
from separatrix.report import columns, estimates, scores, sections, study
from separatrix.report.document import Picture, Section, as_html, printable
from separatrix.report.inference import Findings
from separatrix.report.kkt import kkt_table
from separatrix.workflow.assessment import Assessment
from separatrix.workflow.importance import LEAK_WARNING

try:
    import jinja2

    from separatrix.report.figures import curves, effects, gallery, odds, performance, planes
except ImportError:
    raise MissingExtraError("A report", "plot") from None


SMALL_WIDTH = 3.5  # Inches. Three stand side by side, and one fills a phone.
MOST_CURVES = 8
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


def _curves(tally: Tally, model: Model) -> list[Picture]:
    drawings = [performance.roc, performance.precision_recall]
    drawings += [performance.calibration] * model.has_probabilities
    if not np.isfinite(tally.auc):
        return []
    shown: Any = {"tally": tally, "classes": model.classes, "positive": model.positive}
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
        sections.coefficients(facts) if inference else []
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
    warnings = [note for note in facts.notes if LEAK_WARNING in note]
    verdict = Section(
        "Result", [*([*opening, *result[: not is_plain]] if opening else result), *warnings]
    )
    geometry = [Section("Geometry", [Picture(lambda ax: gallery.of_model(ax, model, X, labels))])]
    geometry *= model.rule.has_log_odds or not facts.inference
    is_hard = model.result(Margin) or model.rule.has_support_vectors
    leads = model.n_features <= 2 or (is_hard and np.isinf(model.params["C"]))
    first, second = (_why, _how_good) if facts.inference else (_how_good, _why)
    summary = [verdict, *geometry * bool(leads), *first(facts), *second(facts)]
    summary += scores.suspects(found, model.classes, whole) if found and whole else []
    summary.append(
        Section("What was done to the data", [*result[2:3], *_encoding(model), *facts.notes])
    )
    proof = sections.certificate(facts)
    pictures = [Picture(lambda ax: curves.stored_validation(ax, model), 3.3)] * bool(
        model.result(Search)
    )
    has_gap = curves.has_history(model) and facts.certificate.claim.has_objective
    pictures += [Picture(lambda ax: curves.gap(ax, model), 3.3)] * has_gap
    lines = [*result[:2], *result[3:]] if opening else []
    summary += [Section(proof.title, [*lines, *proof.items, *pictures]), *geometry * (not leads)]
    summary += [] if facts.inference else sections.coefficients(facts)
    if training := facts.tallies.get("training"):
        summary.append(sections.tallied({"training": training}))
        summary += [] if found else [scores.confusion("training", training, model.classes)]
    if model.result(Margin) and whole is not None:
        summary.append(sections.kkt(kkt_table(model, X, labels), whole))
    return _page(f"A fit to {name}", summary, is_good and not warnings)


def _encoding(model: Model) -> list[str]:
    texts = [c.name for c in (model.schema.columns if model.schema else ()) if c.kind == "category"]
    lines = [f"These columns hold text, and each level became a feature: {listed(texts)}."] * bool(
        texts
    )
    return lines + ["Each number was scaled to unit variance for the fit."] * bool(model.scaling)


def evaluation_page(name: str, summary: Sequence[Section], model: Model, tally: Tally) -> str:
    verdict, *notes, measured, table = summary
    return _page(
        f"A model on {name}", [verdict, _before(_curves(tally, model), measured), table, *notes]
    )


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
    return _page(f"Three linear classifiers on {name}", summary)
