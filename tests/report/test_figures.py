import html
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.lines import AxLine
from scipy.sparse import csr_array
from support import PLANTS, blobs, write_csv

import separatrix as sx
from separatrix import plot


@pytest.fixture
def ax():
    yield pyplot.figure().add_subplot()
    pyplot.gcf().canvas.draw()
    pyplot.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("d", [1, 2, 7])
@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_the_margin_is_true_to_scale(ax, d, store):
    X, y = blobs(40, d, 2, spread=0.02 * d)
    model = sx.SVC(np.inf, "linear").fit(store(X), y)
    assert plot.margin(model, store(X), y, ax) is ax
    plane, *margins = (line for line in ax.lines if isinstance(line, AxLine))
    start, direction = np.array(plane.get_xy1()), np.subtract(plane.get_xy2(), plane.get_xy1())
    normal = np.array([-direction[1], direction[0]]) / np.linalg.norm(direction)
    ringed = ax.collections[-1].get_offsets()
    assert len(ringed) == len(model.support_)
    distances = abs((np.vstack([ringed, *(line.get_xy1() for line in margins)]) - start) @ normal)
    np.testing.assert_allclose(distances, model.margin_ / 2, rtol=1e-7)
    assert [line.get_linestyle() for line in (plane, *margins)] == ["-", "--", "--"]
    assert ax.get_aspect() == 1


@pytest.mark.parametrize(
    ("model", "d", "k"), [(sx.LogisticRegression(), 6, 3), (sx.SVC(), 2, 4), (sx.LinearSVC(), 5, 2)]
)
def test_rows_fall_in_the_regions_that_they_are_predicted_in(ax, model, d, k):
    X, y = blobs(200, d, k)
    plot.regions(model.fit(X, y), X, y, ax)
    image, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    points = np.vstack([dots.get_offsets() for dots in ax.collections[-k:]])
    cells = np.rint((points - [left, bottom]) / [right - left, top - bottom] * (len(image) - 1))
    drawn = image[cells[:, 1].astype(int), cells[:, 0].astype(int)]
    assert (drawn == model.predict(X)[np.argsort(y, kind="stable")]).mean() > 0.98


def test_each_of_45_classes_has_its_own_mark(ax):
    X, y = blobs(9000, 10, 45)
    plot.regions(sx.LinearDiscriminantAnalysis().fit(X, y), X, y, ax)
    assert (
        len({(key.get_color(), key.get_marker()) for key in ax.get_legend().legend_handles}) == 45
    )
    assert "of 9,000 rows shown" in ax.get_title("left")


def test_names_are_never_mathematics(ax):
    X, y = blobs(d=2, k=2)
    X, y = pd.DataFrame(X, columns=[r"$\bad{$", "b"]), np.array(["_a", "$^$"])[y]
    models = {
        "$^^$": sx.LogisticRegression().fit(X, y),
        "lda": sx.LinearDiscriminantAnalysis().fit(X, y),
    }
    plot.boundaries(models, X, y, ax)
    assert (legend(ax), ax.get_xlabel()) == (["$^$", "_a", "$^^$", "lda"], r"$\bad{$")


def test_overlap_marks_the_common_point(ax):
    X, y = np.array([[0, 0], [1, 1], [0, 1], [1, 0]]), [0, 0, 1, 1]
    plot.overlap(sx.separability(X, y), X, y, ax)
    assert ax.lines[-1].get_xydata().tolist() == [pytest.approx([0.5, 0.5])]


def test_curves_show_the_fitted_values(ax):
    X, y = blobs(60, spread=0.3)
    model = sx.SoftmaxRegression().fit(X, y)
    curve, level, _ = plot.loss_path(model, X, y, ax).lines
    assert curve.get_ydata()[np.isclose(curve.get_xdata(), 1)] == pytest.approx(model.loss_)
    assert level.get_ydata()[0] == np.log(2)
    assert len(plot.coefficient_path(model, X, y).lines) == model.coef_.size + 1
    assert plot.gap(model).lines[0].get_ydata()[-1] < 1e-6
    searched = sx.LogisticRegressionCV(4).fit(X, y)
    assert plot.cv_curve(searched).lines[0].get_ydata() == pytest.approx(
        -searched.scores_.mean(axis=0)[0]
    )


@pytest.mark.parametrize(
    ("kind", "suffix", "signature"),
    [
        ("auto", "png", b"\x89PNG"),
        ("boundaries", "svg", b"<?xml"),
        ("overlap", "pdf", b"%PDF"),
        ("path", "png", b"\x89PNG"),
        ("gap", "PNG", b"\x89PNG"),
    ],
)
def test_the_plot_command(cli, tmp_path, kind, suffix, signature):
    write_csv("d.csv", *blobs(spread=2))
    cli("fit", "d.csv", "--standardize", "-o", "m")
    cli("plot", "m", "d.csv", "--kind", kind, "-o", f"f.{suffix}")
    assert (tmp_path / f"f.{suffix}").read_bytes().startswith(signature)


HOSTILE = "<img src=x onerror=alert(1)>$^$"
REPORTS = {
    "fit --model svm": ["held-out", "<img alt", "Certificate", "Optimal", "Coefficients", "KKT"],
    "fit -C cv": ["held-out", "Certificate", "Optimal", "Cross-validation"],
    "separate": ["Not separable", "<img alt", "Certificate"],
    "compare": ["Not separable", "(?i:held-out)", "<img alt"],
}


@pytest.mark.parametrize("command", REPORTS)
def test_report_order_and_escaping(cli, tmp_path, command):
    X, y = blobs(k=2, spread=2)
    write_csv("d.csv", X, np.array([HOSTILE, "b"])[y], **{HOSTILE: y * X[:, 0]})
    cli(*command.split(), "d.csv", "--report", "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert re.search(".*".join(REPORTS[command]), page, re.DOTALL)
    assert "<img src=x" not in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))


PROBE = """<iframe src="r.html" width="{width}" height="600" onload="
  const page = this.contentDocument;
  document.title = [
    page.documentElement.scrollWidth <= {width},
    [...page.images].filter(image => image.naturalWidth > 0).length,
    page.body.innerText,
  ].join('|')"></iframe>"""


@pytest.mark.skipif(shutil.which("chromium") is None, reason="chromium is not installed")
@pytest.mark.parametrize("width", [360, 1200])
def test_report_in_a_browser(cli, tmp_path, width):
    pd.read_csv(PLANTS).replace("rose", HOSTILE).to_csv("d.csv", index=False)
    cli("fit", "d.csv", "--report", "r.html")
    (tmp_path / "probe.html").write_text(PROBE.format(width=width))
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *flags, (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    fits, pictures, verdict = html.unescape(
        re.search("<title>(.*?)</title>", dom, re.DOTALL)[1]
    ).split("|")
    assert (fits, pictures) == ("true", "8")
    assert "On rows that it had not seen" in verdict
    assert HOSTILE in verdict
