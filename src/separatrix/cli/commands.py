"""The commands: each turns its flags into arguments for one task."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from separatrix import __version__
from separatrix.cli import flags, terminal, training, using
from separatrix.cli.fit_command import fit
from separatrix.cli.scoring import Scorer
from separatrix.cli.topics import ByTopic
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.readers.schema import Options
from separatrix.selection.cross_validation import FOLDS
from separatrix.workflow.recipe import Recipe

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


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


app.command(cls=ByTopic)(fit)


@app.command()
@flags.reading(flags.SPELLING)
def predict(
    model: flags.ModelPath,
    data: flags.DataPath,
    options: Options,
    proba: flags.Proba = False,
    keep: flags.Keep = None,
    reasons: flags.Reasons = 0,
    raw: flags.Raw = False,
    output: flags.Output = None,
) -> None:
    """Write a prediction for each row: as CSV, or as the name of the output file says."""
    terminal.check_outputs([output], [model, data])
    using.predict(
        Scorer(using.predictor(model), proba, keep or (), reasons), data, options, raw, output
    )


@app.command()
@flags.reading(flags.EVALUATING)
def evaluate(
    model: flags.ModelPath,
    data: flags.DataPath,
    options: Options,
    report: flags.Report = None,
    as_json: flags.Json = False,
) -> None:
    """Score a saved model on a labelled file, and see whether its columns have drifted."""
    terminal.check_outputs([report], [model, data])
    using.evaluate(model, data, options, training.Outputs(None, report, as_json))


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
@flags.reading(flags.GROUPED)
def compare(
    data: flags.DataPath,
    options: Options,
    standardize: flags.Standardize = False,
    cv: flags.Folds = None,
    report: flags.Report = None,
    as_json: flags.Json = False,
) -> None:
    """Set the additive model, logistic regression, the SVM and LDA side by side."""
    terminal.check_outputs([report], [data])
    recipe = Recipe(LogisticSpec(), standardize=standardize, n_folds=flags.folds(cv) or FOLDS)
    training.compare(
        data, replace(options, has_folds=True), recipe, training.Outputs(None, report, as_json)
    )


@app.command()
def export(
    model: flags.ModelPath,
    to: flags.Format,
    output: flags.Target,
    double: flags.Double = False,
    zero_based: flags.ZeroBased = None,
    dialect: flags.Dialect = None,
    keep: flags.SqlKeep = None,
    table: flags.SqlTable = None,
) -> None:
    """Write a model as ONNX, SQL or a scorecard, or for LIBSVM or LIBLINEAR."""
    for flag, value in (("--dialect", dialect), ("--keep", keep), ("--table", table)):
        if value and to != "sql":
            raise typer.BadParameter("it needs --to sql.", param_hint=flag)
    terminal.check_outputs([output], [model])
    sql = using.SqlOptions(dialect or "sqlite", keep or (), table)
    using.export(model, to, double, zero_based, sql, output)
