"""The report: one HTML file that needs no network."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from separatrix.certificate import Array, Matrix
from separatrix.errors import MissingExtraError
from separatrix.fit.separability import Separability
from separatrix.models.model import Model
from separatrix.models.results import Margin, Search
from separatrix.readers.schema import Data
from separatrix.report import sections
from separatrix.report.document import Section, printable
from separatrix.report.kkt import kkt_table

try:
    import jinja2

    from separatrix.report.figures import curves, gallery, planes
except ImportError:
    raise MissingExtraError("A report", "plot") from None


def _picture(panel: Callable[[Any], Any], height: float = 5.4) -> dict[str, str]:
    figure, png = gallery.figure_of(panel, height=height), io.BytesIO()
    figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    title = figure.axes[0].get_title("left").replace("\n", ". ")
    return {"data": base64.b64encode(png.getvalue()).decode(), "title": title}


def _page(title: str, summary: Sequence[Section], pictures: list[Any], is_good: bool) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=printable)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    verdict, *rest = summary
    return template.render(
        title=title,
        verdict=verdict.items,
        is_good=is_good,
        pictures=pictures,
        sections=rest,
        version=version("separatrix"),
    )


def fit_page(
    name: str, facts: sections.FitFacts, X: Matrix, labels: Array, whole: Data | None
) -> str:
    model, summary = facts.model, sections.fit(facts)
    pictures = [_picture(lambda ax: gallery.of_model(ax, model, X, labels))]
    if model.result(Search):
        pictures.append(_picture(lambda ax: curves.stored_validation(ax, model), 3.3))
    if curves.has_history(model):
        pictures.append(_picture(lambda ax: curves.gap(ax, model), 3.3))
    if model.result(Margin) and whole is not None:
        summary.append(sections.kkt(kkt_table(model, X, labels), whole))
    summary.append(sections.certificate(facts))
    return _page(f"A fit to {name}", summary, pictures, facts.certificate.status == "optimal")


def separation_page(
    name: str, summary: Sequence[Section], result: Separability, X: Matrix, labels: Array
) -> str:
    picture = _picture(lambda ax: gallery.of_proof(ax, result, X, labels))
    summary = [*summary, sections.proof(result)]
    return _page(f"Separability of {name}", summary, [picture], True)


def comparison_page(
    name: str, summary: Sequence[Section], models: Mapping[str, Model], X: Matrix, labels: Array
) -> str:
    picture = _picture(lambda ax: planes.boundaries(ax, models, X, labels))
    return _page(f"Three linear classifiers on {name}", summary, [picture], True)
