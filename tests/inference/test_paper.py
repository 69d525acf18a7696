"""The table for a paper, the curves, the forest plot and the report."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from study import CURVED, PAIN, STUDY, study

import separatrix as sx
from separatrix import plot

FORMULA = "y ~ ns(age, df=3) + I(bmi - 25) * smokes + C(race, Treatment('white'))"
HOSTILE = [
    r"\input{/etc/x} 5% $a_b^2$ & #1 ~",
    "<script>alert(1)</script> &amp;",
    "[a](http://b.c) | *d* `e` _f_",
    "a]:b[T.c",
]


class Cells(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.rows, self.tags, self._is_in = [], set(), False
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._is_in = True

    def handle_endtag(self, tag):
        self._is_in &= tag not in ("td", "th")

    def handle_data(self, data):
        if self._is_in:
            self.rows[-1][-1] += data.strip()


def rows_of(fit, **options):
    return {row[0]: row[1:] for row in Cells(fit.to_html(**options)).rows}


def axes():
    return Figure(layout="compressed").add_subplot()


def test_the_table_has_plain_labels_references_counts_and_events():
    data = study()
    fit = sx.logit(FORMULA, data)
    rows = rows_of(fit, labels={"race": "Ethnic group"})
    assert list(rows)[1:-1] == [
        "All",
        "age (spline, 3 df)",
        "bmi - 25",
        *("smokes", "no", "yes"),
        *("Ethnic group", "white", "asian", "black"),
        "bmi - 25 × smokes: yes",
    ]
    counts = data.groupby("race").y.agg(["size", "sum"]).astype(str)
    line = fit.table.set_index("term").loc["C(race, Treatment('white'))[T.asian]"]
    interval = f"{line.odds_ratio:.2f} ({line.odds_lower:.2f} to {line.odds_upper:.2f})"
    assert rows["asian"] == [*counts.loc["asian"], interval, f"{line.p:.3f}"]
    assert rows["white"] == [*counts.loc["white"], "1 (reference)", ""]
    assert rows["Ethnic group"][-1] == f"{fit.tests.p[3]:.3f}"
    assert rows["age (spline, 3 df)"][2:] == ["", "<0.001"]
    with pytest.raises(ValueError, match="labels names 'height'"):
        fit.to_latex(labels={"height": "Height"})


def test_counts_follow_the_weights_that_count_and_the_classes():
    data = study()
    counted = [f"{data.n.sum()}", f"{data.n @ data.y}"]
    assert rows_of(sx.logit("y ~ race", data, weights="n"))["All"][:2] == counted
    assert rows_of(sx.logit("cbind(n * y, n - n * y) ~ race", data))["All"][:2] == counted
    assert rows_of(sx.logit("y ~ race", data, sampling_weights="w"))["All"][:2] == ["480", "236"]
    assert rows_of(sx.logit("y ~ race", data, reference=1))["All"][:2] == ["480", "244"]
    rows = rows_of(sx.logit("pain ~ race", data, ordered=PAIN))
    assert rows[""][1:5] == PAIN
    assert rows["black"][1:5] == [*map(str, data.pain[data.race == "black"].value_counts()[PAIN])]
    assert rows_of(sx.logit("pain ~ race", data))["asian"].count("1 (reference)") == 3


def test_small_units_infinite_terms_and_aliases_stay_readable():
    data = study().assign(flag=lambda frame: (frame.y == 1) & (frame.age < 30))
    fit = sx.logit("y ~ w + flag + I(2 * w)", data)
    rows = rows_of(fit)
    assert len(set(re.findall(r"[\d.]+", rows["w"][2]))) == 3
    assert rows["flag"][0] == rows["flag"][1] == str(data.flag.sum())
    assert re.fullmatch(r"∞ \([\d.]+ to ∞\)", rows["flag"][2])
    assert rows["2 * w"][2] == "aliased"
    assert fit.to_latex().isascii()


@pytest.fixture
def hostile():
    data = study().assign(**{"<b>$x$|": lambda frame: np.array(HOSTILE)[frame.psu - 1]})
    data["y"] = np.where(data.y, "<i>$\\frac$", "*no*")
    return sx.logit("y ~ `<b>$x$|` * bmi", data)


def test_users_text_stays_text_in_html_and_markdown(hostile):
    html = Cells(hostile.to_html())
    markdown = Cells(MarkdownIt().enable("table").render(hostile.to_markdown()))
    assert markdown.rows == html.rows[:-1]
    assert {"<b>$x$|", *HOSTILE} <= {row[0] for row in html.rows}
    assert html.tags | markdown.tags <= {
        "table",
        "thead",
        "tbody",
        "tfoot",
        "tr",
        "th",
        "td",
        "p",
        "small",
    }


def test_users_text_stays_text_in_latex(hostile):
    latex = hostile.to_latex()
    assert r"\textbackslash{}input\{/etc/x\} 5\% \$a\_b\textasciicircum{}2\$ \& \#1" in latex
    assert not re.search(r"\\input|\\frac|<|\||(?<!\\)[%#_]", latex)
    lines = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert {len(re.findall(r"(?<!\\)&", line)) for line in lines} == {4}


def test_users_text_stays_text_in_figures(hostile):
    for draw in (
        lambda ax: plot.effect(hostile, "bmi", ax),
        lambda ax: plot.effect(hostile, "<b>$x$|", ax),
        lambda ax: plot.forest(hostile, ax),
    ):
        (ax := draw(axes())).figure.draw_without_rendering()
        shown = [
            text
            for text in ax.figure.findobj(lambda a: hasattr(a, "get_parse_math"))
            if "$" in text.get_text()
        ]
        assert shown
        assert not any(text.get_parse_math() for text in shown)


@pytest.mark.parametrize(
    ("outcome", "options"), [("y", {}), ("pain", {}), ("pain", {"ordered": PAIN})]
)
def test_a_curve_is_the_predictions_at_typical_values(outcome, options):
    data = study()
    fit = sx.logit(f"{outcome} ~ {CURVED}", data, **options)
    ax = plot.effect(fit, "age", axes())
    x, y = ax.lines[-1].get_data()
    new = pd.DataFrame({"age": x, "bmi": data.bmi.mean(), "smokes": "yes", "race": "white"})
    expected = fit.predictions(new).groupby("row").last()
    assert (x[0], x[-1]) == (20, 80)
    assert_allclose(y, expected.probability)
    band = ax.collections[len(ax.lines) - 1].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [expected.lower.min(), expected.upper.max()])


def test_an_interaction_has_a_curve_for_each_level():
    fit = sx.logit(f"y ~ {CURVED}", STUDY)

    def legend(column, **options):
        return [
            text.get_text()
            for text in plot.effect(fit, column, axes(), **options).get_legend().texts
        ]

    assert legend("bmi") == ["smokes = no", "smokes = yes"]
    assert len(legend("smokes")) == len(legend("age", by="race")) == 3
    with pytest.raises(ValueError, match="no column 'height'"):
        plot.effect(fit, "height")


def test_a_conditional_fits_curve_is_an_odds_ratio():
    fit = sx.logit("y ~ bmi + race", data := study(), matched="ward")
    x, y = plot.effect(fit, "bmi", axes()).lines[0].get_data()
    assert_allclose(np.log(y), fit.table.coef[0] * (x - data.bmi.mean()), atol=1e-12)


@pytest.mark.parametrize(
    "curve",
    ["ns(age, df=3)", "bs(age, df=4)", "poly(age, 2)", "age + I(age^2)", "cr(age, df=3) * smokes"],
)
def test_the_forest_leaves_out_basis_functions_and_thresholds(curve):
    fit = sx.logit(f"pain ~ {curve} + smokes + bmi", STUDY, ordered=PAIN, intervals="wald")
    labels = [label.get_text() for label in plot.forest(fit, axes()).get_yticklabels()]
    assert labels == ["smokes: yes against no"] * ("* smokes" not in curve) + ["bmi"]


def test_a_forest_of_curves_alone_says_so():
    assert "No term" in plot.forest(sx.logit("y ~ ns(age, df=3)", STUDY), axes()).get_title("left")


@pytest.mark.parametrize(
    ("outcome", "flags"),
    [
        ("y", []),
        ("pain", ["--ordered", ",".join(PAIN)]),
        ("y", ["--matched", "ward"]),
        ("y", ["--strata", "region"]),
    ],
)
def test_the_report_has_curves_and_diagnostics(outcome, flags, cli):
    cli(
        "fit",
        STUDY,
        "--formula",
        f"{outcome} ~ {CURVED}",
        *flags,
        "--report",
        "page.html",
        "--table",
        "t.tex",
    )
    page = Path("page.html").read_text("utf-8")
    assert re.findall(r'alt="[\w ]+ by (\w+), with 95% bands', page) == ["age", "bmi"]
    assert "Variance inflation" in page
    assert ("Average marginal effects" in page) == ("--matched" not in flags)
    assert "1 (reference)" in Path("t.tex").read_text("utf-8")


def test_a_fit_without_a_formula_has_a_table_and_effects_too(cli):
    study()[["bmi", "race", "y"]].to_csv("f.csv", index=False)
    found = cli("fit", "f.csv", "--table", "t.md", "--effects", "--json").json["marginal_effects"]
    fit = sx.logit("y ~ bmi + race", "f.csv")
    assert Path("t.md").read_text("utf-8") == fit.to_markdown()
    assert_allclose([row["std_error"] for row in found], fit.marginal_effects().std_error)
    assert ".tex" in cli("fit", "f.csv", "--table", "t.docx", status=2).err
