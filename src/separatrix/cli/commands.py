"""The commands: each turns its flags into arguments for one task."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from separatrix import __version__
from separatrix.cli import flags, terminal, training, using
from separatrix.fit.families import SPECS
from separatrix.readers.schema import Options

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
FAMILIES = {
    "logistic": "LogisticRegression",
    "softmax": "SoftmaxRegression",
    "svm": "SVC",
    "lda": "LinearDiscriminantAnalysis",
}
GRIDS = {"logistic": np.logspace(-4, 4, 17), "svm": np.logspace(-3, 3, 7)}
APPLIES_TO = {
    "-C": ("logistic", "svm"),
    "--kernel": ("svm",),
    "--gamma": ("svm",),
    "--lam": ("softmax",),
    "--norm": ("softmax",),
    "--growth": ("softmax",),
    "--shrinkage": ("lda",),
}


def _version(wanted: bool) -> None:
    if wanted:
        print(f"separatrix {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_version, is_eager=True)
    ] = False,
) -> None:
    """Linear classifiers that prove their answers. Try: separatrix fit example:iris"""


@app.command()
@flags.reading(flags.TRAINING)
def fit(
    data: flags.DataPath,
    options: Options,
    model: flags.ModelFamily = "logistic",
    strength: flags.Strength = None,
    kernel: flags.KernelName = None,
    gamma: flags.Gamma = None,
    lam: flags.Lam = None,
    norm: flags.NormName = None,
    growth: flags.Growth = None,
    shrinkage: flags.Shrinkage = None,
    reference: flags.Reference = None,
    standardize: flags.Standardize = False,
    test: flags.Test = None,
    max_time: flags.MaxTime = None,
    scheduler: flags.Scheduler = None,
    report: flags.Report = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
) -> None:
    """Fit a model to its certified optimum."""
    given = (strength, kernel, gamma, lam, norm, growth, shrinkage)
    for (flag, families), value in zip(APPLIES_TO.items(), given, strict=True):
        if value is not None and model not in families:
            raise typer.BadParameter(f"it needs --model {' or '.join(families)}.", param_hint=flag)
    C = flags.number("-C", strength, "inf", "cv") or 1.0
    is_unpenalized = model == "logistic" and C == "inf"
    params = {
        "C": 1.0 if C == "cv" else float(C),
        "kernel": kernel or "linear",
        "gamma": flags.number("--gamma", gamma, "scale", "auto") or "scale",
        "lam": flags.number("--lam", lam, "auto") or 1.0,
        "norm": norm or "frobenius",
        "growth": flags.number("--growth", growth) or 2.0,
        "shrinkage": flags.number("--shrinkage", shrinkage, "auto", most=1),
    }
    if gamma is not None and params["kernel"] == "linear":
        raise typer.BadParameter("it needs --kernel rbf, poly or sigmoid.", param_hint="--gamma")
    if reference is not None and not is_unpenalized:
        raise typer.BadParameter("it needs a logistic fit with -C inf.", param_hint="--reference")
    terminal.check_outputs([output, report], [data, test])
    training.fit(
        data,
        replace(options, reference_levels=is_unpenalized),
        SPECS[FAMILIES[model]].of(params),
        training.Outputs(output, report, as_json),
        grid=GRIDS[model] if C == "cv" else None,
        standardize=standardize,
        test=test,
        reference=reference,
        max_time=flags.seconds(max_time),
        scheduler=scheduler,
    )


@app.command()
@flags.reading(flags.SPELLING)
def predict(
    model: flags.ModelPath,
    data: flags.DataPath,
    options: Options,
    proba: flags.Proba = False,
    raw: flags.Raw = False,
    output: flags.Output = None,
) -> None:
    """Write a prediction for each row: as CSV, or as the name of the output file says."""
    terminal.check_outputs([output], [model, data])
    using.predict(model, data, options, proba, raw, output)


@app.command()
@flags.reading(flags.TRAINING)
def separate(
    data: flags.DataPath,
    options: Options,
    max_time: flags.Patience = None,
    report: flags.Report = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
) -> None:
    """Decide exactly whether the classes are linearly separable."""
    terminal.check_outputs([output, report], [data])
    options = replace(options, reference_levels=True)
    training.separate(
        data, options, flags.seconds(max_time), training.Outputs(output, report, as_json)
    )


@app.command()
@flags.reading(flags.LABELLED)
def verify(
    subject: flags.SubjectPath,
    data: flags.DataPath,
    options: Options,
    exact: flags.Exact = False,
    tol: flags.Tol = None,
    as_json: flags.Json = False,
) -> None:
    """Check a model or a proof against its training data."""
    raise typer.Exit(0 if using.verify(subject, data, options, exact, tol, as_json) else 1)


@app.command()
@flags.reading(flags.LABELLED)
def plot(
    subject: flags.SubjectPath,
    data: flags.DataPath,
    options: Options,
    output: flags.Target,
    kind: flags.Kind = "auto",
) -> None:
    """Draw a model or a proof as PNG, SVG or PDF."""
    if Path(output).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("the name must end in .png, .svg or .pdf.", param_hint="-o")
    terminal.check_outputs([output], [subject, data])
    using.plot(subject, data, options, kind, output)


@app.command()
@flags.reading(flags.TRAINING)
def compare(
    data: flags.DataPath,
    options: Options,
    standardize: flags.Standardize = False,
    report: flags.Report = None,
    as_json: flags.Json = False,
) -> None:
    """Set logistic regression, the SVM and LDA side by side."""
    terminal.check_outputs([report], [data])
    training.compare(data, options, standardize, training.Outputs(None, report, as_json))


@app.command()
def export(
    model: flags.ModelPath,
    to: flags.Format,
    output: flags.Target,
    double: flags.Double = False,
    zero_based: flags.ZeroBased = None,
) -> None:
    """Write a model for ONNX, LIBSVM or LIBLINEAR."""
    terminal.check_outputs([output], [model])
    using.export(model, to, double, zero_based, output)
