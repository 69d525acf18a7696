"""The arguments and options of the commands, with their help."""

import csv
import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from separatrix.readers.schema import Options
from separatrix.workflow.thresholds import Budget, Costs, Criterion

Family = Literal["additive", "logistic", "softmax", "svm", "lda"]
Picture = Literal["auto", "effects", "margin", "regions", "boundaries", "overlap", "path", "gap"]


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, show_default=False, case_sensitive=False)


def number(flag: str, text: str | None, *words: str, most: float = 1e300) -> Any:
    """A positive number, or one of the words that the flag also takes."""
    if text is None or text.lower() in words:
        return text and text.lower()
    try:
        if 0 < float(text) <= most:
            return float(text)
    except ValueError:
        pass
    limit = f" up to {most:g}" if most < 1e300 else ""
    wanted = " or ".join([f"a positive number{limit}", *words])
    raise BadParameter(f"{text!r} is not {wanted}.", param_hint=flag)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        return []


def threshold(text: str | None) -> float | Criterion | None:
    kind, _, rest = (text or "").lower().partition(":")
    if kind == "cost":
        costs = _numbers(rest)
        if len(costs) == 2 and min(costs) > 0 and 0 < Costs(*costs).break_even < 1:
            return Costs(*costs)
        wanted = "two positive costs, as in cost:1,5"
    elif kind == "top":
        shares = [
            share / (100 if rest.endswith("%") else 1) for share in _numbers(rest.rstrip("%"))
        ]
        if len(shares) == 1 and 0 < shares[0] < 1:
            return Budget(shares[0])
        wanted = "a share between 0 and 1, as in top:0.1 or top:10%"
    else:
        return number("--threshold", text, "f1", "youden", most=1)
    raise BadParameter(f"{text!r} needs {wanted}.", param_hint="--threshold")


def folds(text: str | None, *words: str) -> Any:
    if text is None or text.lower() in words:
        return text and text.lower()
    if not (text.isascii() and text.isdigit() and len(text) < 5 and int(text) != 1):
        wanted = " or ".join(["a number of folds from 2 to 9999", *words])
        raise BadParameter(f"{text!r} is not {wanted}.", param_hint="--cv")
    return int(text)


def seconds(value: float | None) -> float | None:
    if value is not None and (math.isnan(value) or value < 0):
        raise BadParameter(f"{value} is not a number of seconds.", param_hint="--max-time")
    return value


def with_order_attached(arguments: Sequence[str]) -> list[str]:
    """--ordered may stand alone, which the parser cannot know. A list of classes has a comma."""
    found = list(arguments)
    for place, (flag, after) in enumerate(zip(arguments, [*arguments[1:], ""], strict=False)):
        if flag == "--ordered" and ("," not in after or after.startswith("--")):
            found[place] = "--ordered="
    return found


def order(text: str) -> tuple[str, ...] | None:
    """The classes that follow --ordered. Double quotes keep a comma within one."""
    return tuple(name.strip() for name in next(csv.reader([text], skipinitialspace=True))) or None


def contrast(parts: Sequence[str] | None) -> dict[str, float] | None:
    found: dict[str, float] = {}
    for part in parts or ():
        term, _, weight = part.rpartition("=")
        try:
            found[term.strip()] = found.get(term.strip(), 0.0) + float(weight)
        except ValueError:
            term = ""
        if not term:
            raise BadParameter(f"{part!r} is not TERM=WEIGHT.", param_hint="--contrast")
    return found or None


DataPath = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A table, an svmlight file, - for standard input, or example:iris, example:wine, "
        "example:digits or example:breast-cancer.",
    ),
]
ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A separatrix, LIBSVM or LIBLINEAR model file.")
]
SubjectPath = Annotated[
    Path, Argument(metavar="MODEL|PROOF", help="A file written by `fit -o` or `separate -o`.")
]
Output = Annotated[Path | None, _option("The file to write.", "-o", "--output", metavar="FILE")]
Target = Annotated[Path, _option("The file to write.", "-o", "--output", metavar="FILE")]
Json = Annotated[bool, _option("Print one JSON object.", "--json")]
Report = Annotated[Path | None, _option("Write a page with figures.", metavar="PAGE.html")]

Label = Annotated[str | None, _option("The classes [default: the last].", metavar="COLUMN")]
Weight = Annotated[str | None, _option("How much each row counts.", metavar="COLUMN")]
Drop = Annotated[list[str] | None, _option("Leave this out; repeatable.", metavar="COLUMN")]
Categorical = Annotated[
    list[str] | None, _option("Read these numbers as levels; repeatable.", metavar="COLUMN")
]
MissingCells = Annotated[
    Literal["impute", "drop", "error"] | None,
    _option(
        "For missing cells [default: an additive model gives them an effect; others impute, or "
        "without a penalty drop]."
    ),
]
Header = Annotated[
    bool | None,
    _option("Whether a row names the columns [default: judged].", "--header/--no-header"),
]
Encoding = Annotated[str | None, _option("Of a text file [default: UTF-8].", metavar="NAME")]
Decimal = Annotated[Literal[".", ","] | None, _option("The decimal mark, where it is ambiguous.")]
Dates = Annotated[Literal["dmy", "mdy"] | None, _option("Day or month first, where ambiguous.")]
Sheet = Annotated[str | None, _option("Of a workbook [default: the first].", metavar="NAME")]

Na = Annotated[list[str] | None, _option("Read such cells as missing; repeatable.", metavar="TEXT")]
NotNa = Annotated[
    list[str] | None, _option("Keep such cells, like NA or 99; repeatable.", metavar="TEXT")
]
Feature = Annotated[
    list[str] | None, _option("Use this, though it looks like an ID; repeatable.", metavar="COLUMN")
]

# The fields of `Options` that a command takes as flags.
SPELLING = {
    "na": Na,
    "not_na": NotNa,
    "header": Header,
    "encoding": Encoding,
    "decimal": Decimal,
    "dates": Dates,
    "sheet": Sheet,
}
LABELLED = {"label": Label, **SPELLING}
TRAINING = {
    "label": Label,
    "weight": Weight,
    "drop": Drop,
    "categorical": Categorical,
    "feature": Feature,
    "missing": MissingCells,
    **SPELLING,
}


def reading(fields: Mapping[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags, and hand them to it as its parameter `options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def call(**given: Any) -> None:
            chosen = {name: value for name in fields if (value := given.pop(name)) is not None}
            command(options=Options(**chosen), **given)

        own = [p.replace(kind=p.KEYWORD_ONLY) for p in signature(command).parameters.values()]
        place = [p.name for p in own].index("options")
        own[place : place + 1] = [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=getattr(Options, name) or None,
                annotation=kind,
            )
            for name, kind in fields.items()
        ]
        call.__annotations__ = {p.name: p.annotation for p in own}
        call.__dict__["__signature__"] = Signature(own)
        return call

    return decorate


Group = Annotated[
    str | None, _option("Keep the rows that share its value in one fold.", metavar="COLUMN")
]
Formula = Annotated[
    str | None,
    _option("Such as 'y ~ age + C(site)'. Unless -C is given, without a penalty.", metavar="TEXT"),
]
Cluster = Annotated[
    str | None, _option("Allow for dependence among rows that share its value.", metavar="COLUMN")
]
GROUPED = {**TRAINING, "group": Group}
SamplingWeight = Annotated[
    str | None, _option("A survey's weights, for a survey's errors.", metavar="COLUMN")
]
Strata = Annotated[
    str | None, _option("A survey's strata; --cluster names their units.", metavar="COLUMN")
]
Matched = Annotated[
    str | None, _option("Matched sets, for conditional logistic regression.", metavar="COLUMN")
]
Time = Annotated[
    str | None, _option("Hold out the latest rows. It is no feature.", metavar="COLUMN")
]
By = Annotated[str | None, _option("Also score each of its levels.", metavar="COLUMN")]
EVALUATING = {"by": By, **LABELLED}
FITTING = {
    **GROUPED,
    "time": Time,
    "sampling_weight": SamplingWeight,
    "formula": Formula,
    "cluster": Cluster,
    "strata": Strata,
    "matched": Matched,
}
Ordered = Annotated[
    str | None,
    _option(
        "Proportional odds. List the classes from the lowest, if they are text.", metavar="[A,B,C]"
    ),
]
Effects = Annotated[bool, _option("Give average marginal effects.", "--effects")]
Diagnostics = Annotated[
    bool, _option("Give influential rows, variance inflation and the AUC.", "--diagnostics")
]
Contrast = Annotated[
    list[str] | None,
    _option("A part of one sum of coefficients; repeatable.", metavar="TERM=WEIGHT"),
]
Smaller = Annotated[
    str | None, _option("Test against this smaller formula.", "--compare", metavar="TEXT")
]
NewRows = Annotated[
    str | None,
    _option("Give probabilities with intervals for this file.", "--predictions", metavar="DATA"),
]
PaperTable = Annotated[
    Path | None, _option("Write a table for a paper.", "--table", metavar="FILE.tex|html|md")
]

L1Ratio = Annotated[
    float | None,
    Option(
        help="For logistic: 1 is the lasso, 0 the ridge [default].",
        min=0,
        max=1,
        metavar="R",
        show_default=False,
    ),
]
ClassWeight = Annotated[
    Literal["balanced"] | None, _option("Give each class the same total weight.")
]
Positive = Annotated[
    str | None,
    _option("Of two, the one to find [default: the last, or a rare one].", metavar="CLASS"),
]
Threshold = Annotated[
    str | None,
    _option(
        "When to call a row positive: a probability, f1 or youden to maximise those, "
        "cost:FALSE_ALARM,MISS for the least cost, or top:SHARE to flag that share of rows.",
        metavar="RULE",
    ),
]
Folds = Annotated[
    str | None,
    _option(
        "Give held-out scores [default: 5 with -C cv, --time or --report, else 0].",
        "--cv",
        metavar="FOLDS|loo",
    ),
]
Firth = Annotated[bool, _option("Firth's fit, which is finite under separation.", "--firth")]
Intervals = Annotated[
    Literal["profile", "wald"] | None,
    _option("Give odds ratios with these, and a test of each term."),
]
Robust = Annotated[bool, _option("Sandwich (HC0) standard errors.", "--robust")]
Keep = Annotated[
    list[str] | None, _option("Copy this through as typed; repeatable.", metavar="COLUMN")
]
Reasons = Annotated[
    int,
    Option(
        help="Name the columns that moved each score most.",
        min=0,
        max=100,
        metavar="N",
        show_default=False,
    ),
]
Dialect = Annotated[
    Literal["sqlite", "postgres", "duckdb", "snowflake", "bigquery", "spark", "sqlserver", "tsql"]
    | None,
    _option("For sql [default: sqlite]. tsql is another name for sqlserver."),
]
SqlKeep = Annotated[
    list[str] | None, _option("For sql: copy this through, as a key; repeatable.", metavar="COLUMN")
]
SqlTable = Annotated[str | None, _option("For sql: the rows [default: data].", metavar="NAME")]
PairCount = Annotated[
    int | None,
    Option(
        help="So many pairs of columns interact [default: those that help].",
        min=0,
        max=1000,
        metavar="N",
        show_default=False,
    ),
]
Increasing = Annotated[
    list[str] | None,
    _option("The positive class never gets less likely as it rises; repeatable.", metavar="COLUMN"),
]
Decreasing = Annotated[
    list[str] | None,
    _option("The positive class never gets more likely as it rises; repeatable.", metavar="COLUMN"),
]
Steps = Annotated[bool, _option("At most eight flat steps a column: a scorecard.", "--steps")]
ModelFamily = Annotated[
    Family | None,
    _option(
        "[default: additive for a table; logistic for svmlight data, or with one of its flags]"
    ),
]
Strength = Annotated[
    str | None,
    _option(
        "The weight of the loss against the penalty [default: 1; for additive, cv]. inf is no "
        " penalty, or the "
        "hard margin; cv chooses by cross-validation.",
        "-C",
        metavar="NUMBER|inf|cv",
    ),
]
KernelName = Annotated[
    Literal["linear", "rbf", "poly", "sigmoid"] | None, _option("For svm [default: linear].")
]
Gamma = Annotated[
    str | None,
    _option(
        "For a kernel [default: scale]. cv chooses by cross-validation.", metavar="G|scale|auto|cv"
    ),
]
Lam = Annotated[
    str | None,
    _option(
        "For softmax [default: 1]. auto lowers it until it separates.", metavar="NUMBER|auto|cv"
    ),
]
NormName = Annotated[
    Literal["frobenius", "l1", "max", "group", "nuclear", "spectral"] | None,
    _option("For softmax [default: frobenius]."),
]
Growth = Annotated[str | None, _option("For softmax: the norm's power [default: 2].", metavar="P")]
Shrinkage = Annotated[str | None, _option("For lda [default: none].", metavar="SHARE|auto")]
Reference = Annotated[
    str | None, _option("With -C inf: the class to compare with [default: first].", metavar="CLASS")
]
Standardize = Annotated[
    bool, _option("Fit on numbers of unit variance; report the original units.", "--standardize")
]
Test = Annotated[str | None, _option("Also score the model on this file.", metavar="DATA")]
MaxTime = Annotated[float | None, _option("Then return the best so far.", metavar="SECONDS")]
Patience = Annotated[float | None, _option("Then give up, undecided.", metavar="SECONDS")]
Scheduler = Annotated[
    str | None, _option("Fit Parquet files on this Dask cluster.", metavar="ADDRESS")
]

Proba = Annotated[bool, _option("Add each class's probability.", "--proba")]
Raw = Annotated[bool, _option("Do not put ' before cells that look like formulas.", "--raw")]
Exact = Annotated[bool, _option("Bound the rounding too, so the verdict is a proof.", "--exact")]
Tol = Annotated[
    float | None,
    Option(
        help="The relative gap to allow [default: the model's, up to 0.01].", min=0, metavar="GAP"
    ),
]
Kind = Annotated[Picture, _option("Which figure [default: the one that suits the model].")]
Format = Annotated[
    Literal["onnx", "sql", "scorecard", "libsvm", "liblinear"], _option("The format to write.")
]
Double = Annotated[bool, _option("For onnx: take float64 input, not float32.", "--double")]


ZeroBased = Annotated[
    bool | None,
    _option(
        "For libsvm: the first feature's index [default: the training file's, or 1].",
        "--zero-based/--one-based",
    ),
]
