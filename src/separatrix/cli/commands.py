"""The commands: each turns its flags into arguments for one task."""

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
def fit(
    data: flags.DataPath,
    label: flags.Label = None,
    model: flags.ModelFamily = "logistic",
    strength: flags.Strength = None,
    kernel: flags.KernelName = None,
    gamma: flags.Gamma = None,
    lam: flags.Lam = None,
    norm: flags.NormName = None,
    growth: flags.Growth = None,
    shrinkage: flags.Shrinkage = None,
    reference: flags.Reference = None,
    weight: flags.Weight = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    standardize: flags.Standardize = False,
    missing: flags.MissingCells = "impute",
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    sheet: flags.Sheet = None,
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
    options = Options(
        label, weight, drop or (), categorical or (), missing,
        header, encoding, decimal, dates, sheet, is_unpenalized,
    )  # fmt: skip
    terminal.check_outputs([output, report], [data, test])
    training.fit(
        data,
        options,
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
def predict(
    model: flags.ModelPath,
    data: flags.DataPath,
    proba: flags.Proba = False,
    raw: flags.Raw = False,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    sheet: flags.Sheet = None,
    output: flags.Output = None,
) -> None:
    """Write a prediction for each row, as CSV."""
    options = Options(header=header, encoding=encoding, decimal=decimal, dates=dates, sheet=sheet)
    terminal.check_outputs([output], [model, data])
    using.predict(model, data, options, proba, raw, output)


@app.command()
def separate(
    data: flags.DataPath,
    label: flags.Label = None,
    weight: flags.Weight = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    missing: flags.MissingCells = "impute",
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    sheet: flags.Sheet = None,
    max_time: flags.Patience = None,
    report: flags.Report = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
) -> None:
    """Decide exactly whether the classes are linearly separable."""
    options = Options(
        label, weight, drop or (), categorical or (), missing,
        header, encoding, decimal, dates, sheet, reference_levels=True,
    )  # fmt: skip
    terminal.check_outputs([output, report], [data])
    training.separate(
        data, options, flags.seconds(max_time), training.Outputs(output, report, as_json)
    )


@app.command()
def verify(
    subject: flags.SubjectPath,
    data: flags.DataPath,
    exact: flags.Exact = False,
    tol: flags.Tol = None,
    label: flags.Label = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    sheet: flags.Sheet = None,
    as_json: flags.Json = False,
) -> None:
    """Check a model or a proof against its training data."""
    options = Options(
        label, header=header, encoding=encoding, decimal=decimal, dates=dates, sheet=sheet
    )
    raise typer.Exit(0 if using.verify(subject, data, options, exact, tol, as_json) else 1)


@app.command()
def plot(
    subject: flags.SubjectPath,
    data: flags.DataPath,
    output: flags.Target,
    kind: flags.Kind = "auto",
    label: flags.Label = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    sheet: flags.Sheet = None,
) -> None:
    """Draw a model or a proof as PNG, SVG or PDF."""
    if Path(output).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("the name must end in .png, .svg or .pdf.", param_hint="-o")
    options = Options(
        label, header=header, encoding=encoding, decimal=decimal, dates=dates, sheet=sheet
    )
    terminal.check_outputs([output], [subject, data])
    using.plot(subject, data, options, kind, output)


@app.command()
def compare(
    data: flags.DataPath,
    label: flags.Label = None,
    weight: flags.Weight = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    standardize: flags.Standardize = False,
    missing: flags.MissingCells = "impute",
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    sheet: flags.Sheet = None,
    report: flags.Report = None,
    as_json: flags.Json = False,
) -> None:
    """Set logistic regression, the SVM and LDA side by side."""
    options = Options(
        label, weight, drop or (), categorical or (), missing,
        header, encoding, decimal, dates, sheet,
    )  # fmt: skip
    terminal.check_outputs([report], [data])
    training.compare(data, options, standardize, training.Outputs(None, report, as_json))


@app.command()
def export(
    model: flags.ModelPath, to: flags.Format, output: flags.Target, double: flags.Double = False
) -> None:
    """Write a model for ONNX, LIBSVM or LIBLINEAR."""
    terminal.check_outputs([output], [model])
    using.export(model, to, double, output)
