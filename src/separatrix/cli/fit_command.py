"""The command `fit`: from its many flags to a recipe and a job."""

from dataclasses import replace
from typing import Any

import numpy as np
import typer

from separatrix.cli import flags, terminal, training
from separatrix.cli.questions import Questions
from separatrix.errors import MAX_INFERENCE_COEFFICIENTS, MAX_MAGNITUDE
from separatrix.families.additive.spec import AdditiveSpec
from separatrix.families.logistic.firth import FirthSpec
from separatrix.families.logistic.limit import LimitSpec
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.matched import MatchedSpec
from separatrix.families.ordered import OrderedSpec
from separatrix.families.table import SPECS
from separatrix.readers.schema import Options
from separatrix.report.typesetting import FORMATS
from separatrix.selection.cross_validation import FOLDS
from separatrix.workflow.recipe import Recipe

FAMILIES = {
    "additive": "AdditiveClassifier",
    "logistic": "LogisticRegression",
    "softmax": "SoftmaxRegression",
    "svm": "SVC",
    "lda": "LinearDiscriminantAnalysis",
}


def _is_given(value: Any) -> bool:
    return value is not None and value is not False


def _require(holds: Any, flags_given: dict[str, Any], needs: str) -> None:
    for flag, value in flags_given.items():
        if _is_given(value) and not holds:
            raise typer.BadParameter(f"it {needs}.", param_hint=flag)


def _additive_spec(
    strength: str | None, pairs: int | None, rising: list[str], falling: list[str], steps: bool
) -> AdditiveSpec:
    C = flags.number("-C", strength, "cv", most=MAX_MAGNITUDE)
    both = next((column for column in rising if column in falling), None)
    _require(False, {"--decreasing": both}, f"names {both!r}, and so does --increasing")
    monotone = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    return AdditiveSpec(
        "auto" if C in (None, "cv") else C,
        "auto" if pairs is None else pairs,
        monotone or None,
        steps,
    )


@flags.reading(flags.FITTING)
def fit(
    data: flags.DataPath,
    options: Options,
    model: flags.ModelFamily = None,
    pairs: flags.PairCount = None,
    increasing: flags.Increasing = None,
    decreasing: flags.Decreasing = None,
    steps: flags.Steps = False,
    strength: flags.Strength = None,
    l1_ratio: flags.L1Ratio = None,
    kernel: flags.KernelName = None,
    gamma: flags.Gamma = None,
    lam: flags.Lam = None,
    norm: flags.NormName = None,
    growth: flags.Growth = None,
    shrinkage: flags.Shrinkage = None,
    standardize: flags.Standardize = False,
    class_weight: flags.ClassWeight = None,
    positive: flags.Positive = None,
    threshold: flags.Threshold = None,
    cv: flags.Folds = None,
    test: flags.Test = None,
    firth: flags.Firth = False,
    intervals: flags.Intervals = None,
    robust: flags.Robust = False,
    reference: flags.Reference = None,
    ordered: flags.Ordered = None,
    effects: flags.Effects = False,
    contrast: flags.Contrast = None,
    smaller: flags.Smaller = None,
    new_rows: flags.NewRows = None,
    diagnostics: flags.Diagnostics = False,
    table: flags.PaperTable = None,
    max_time: flags.MaxTime = None,
    scheduler: flags.Scheduler = None,
    report: flags.Report = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
) -> None:
    """Fit a model to its certified optimum."""
    _require(
        not options.weight, {"--sampling-weight": options.sampling_weight}, "replaces --weight"
    )
    options = replace(options, weight=options.weight or options.sampling_weight)
    if options.strata:  # Then any weights are a survey's.
        options = replace(options, sampling_weight=options.weight)
    is_ordered = ordered is not None
    statistical = {
        "--firth": firth,
        "--intervals": intervals,
        "--robust": robust,
        "--cluster": options.cluster,
        "--strata": options.strata,
        "--ordered": is_ordered,
        "--matched": options.matched,
        "--effects": effects,
        "--contrast": contrast or None,
        "--compare": smaller,
        "--predictions": new_rows,
        "--diagnostics": diagnostics,
        "--table": table,
    }
    additive = {
        "--pairs": pairs,
        "--increasing": increasing or None,
        "--decreasing": decreasing or None,
        "--steps": steps,
    }
    linear = {
        "--standardize": standardize,
        "--formula": options.formula,
        "--reference": reference,
    }
    linear_spec = None
    if model is None:
        is_loo = flags.folds(cv, "loo") == "loo"
        others = strength, l1_ratio, options.sampling_weight, is_loo
        is_logistic = any(map(_is_given, [*others, *linear.values(), *statistical.values()]))
        model = "logistic" if is_logistic else "additive"
        if not (is_logistic or any(map(_is_given, additive.values()))):
            linear_spec = LogisticSpec()
    _require(model != "additive", linear, "cannot go with --model additive")
    _require(not steps, {"--pairs": pairs or None}, "cannot go with --steps")
    for families, given in (
        (("additive",), additive),
        (("logistic", "svm", "additive"), {"-C": strength}),
        (("logistic",), {"--l1-ratio": l1_ratio, **statistical}),
        (("svm",), {"--kernel": kernel, "--gamma": gamma}),
        (("softmax",), {"--lam": lam, "--norm": norm, "--growth": growth}),
        (("lda",), {"--shrinkage": shrinkage}),
        (("additive", "logistic", "softmax", "svm"), {"--class-weight": class_weight}),
    ):
        _require(model in families, given, f"needs --model {' or '.join(families)}")
    is_asked = any(statistical.values()) or (
        bool(options.formula) and model == "logistic" and l1_ratio is None
    )
    C = flags.number("-C", strength, "inf", "cv") or ("inf" if is_asked else 1.0)
    chosen, folds = flags.number("--lam", lam, "auto", "cv") or 1.0, flags.folds(cv, "loo")
    cut, is_unpenalized = (
        flags.threshold(threshold),
        model == "logistic" and C == "inf",
    )
    width = flags.number("--gamma", gamma, "scale", "auto", "cv") or "scale"
    params: dict[str, Any] = {
        "C": 1.0 if C == "cv" else float(C),
        "l1_ratio": l1_ratio or 0.0,
        "kernel": kernel or "linear",
        "gamma": "scale" if width == "cv" else width,
        "lam": 1.0 if chosen == "cv" else chosen,
        "norm": norm or "frobenius",
        "growth": flags.number("--growth", growth) or 2.0,
        "shrinkage": flags.number("--shrinkage", shrinkage, "auto", most=1),
    }
    is_number, is_loo = isinstance(cut, float), folds == "loo"
    _require(
        params["kernel"] != "linear", {"--gamma": gamma}, "needs --kernel rbf, poly or sigmoid"
    )
    _require(
        is_unpenalized,
        {"--reference": reference, **statistical},
        "needs a logistic fit with -C inf",
    )
    _require(not is_unpenalized, {"--l1-ratio": l1_ratio or None}, "needs a finite C")
    _require(
        not is_asked or not is_unpenalized,
        {"--class-weight": class_weight},
        "would make the errors and tests wrong",
    )
    _require(not np.isnan(params["l1_ratio"]), {"--l1-ratio": l1_ratio}, "must be a number")
    _require(
        not (robust or options.cluster or options.sampling_weight or options.strata),
        {"--intervals": intervals == "profile"},
        "can only be wald with robust errors",
    )
    _require(not options.formula, {"--label": options.label}, "is the left side of the formula")
    _require(cut != 1, {"--threshold": cut}, "must be below 1")
    _require(
        model != "svm",
        {"--threshold": is_number},
        "can only be f1, youden, cost or top for an SVM, which has no probabilities",
    )
    is_ridge = model == "logistic" and not (is_unpenalized or l1_ratio)
    _require(
        is_ridge or model == "svm",
        {"--cv": is_loo},
        "can be loo only for a ridge logistic fit or an SVM",
    )
    _require(
        not is_loo,
        {"--group": options.group, "--time": options.time, "--threshold": cut},
        "needs a number of folds, not --cv loo",
    )
    _require(
        not is_ordered,
        {
            "--firth": firth,
            "--matched": options.matched,
            "--reference": reference,
            "--positive": positive,
            "--threshold": cut,
        },
        "cannot go with --ordered",
    )
    _require(
        not options.matched,
        {
            "--firth": firth,
            "--strata": options.strata,
            "--sampling-weight": options.sampling_weight,
        },
        "cannot go with --matched",
    )
    _require(
        not options.matched,
        {
            "--cv": folds or None,
            "--time": options.time,
            "--test": test,
            "--threshold": cut,
            "--effects": effects,
        },
        "needs probabilities, and a conditional fit has none outside a set",
    )
    _require(folds != 0, {"--time": options.time}, "holds rows out, so it cannot go with --cv 0")
    _require(options.formula, {"--compare": smaller}, "needs --formula")
    _require(
        table and table.suffix.lower() in FORMATS,
        {"--table": table},
        "must end in .tex, .html or .md",
    )
    terminal.check_outputs([output, report, table], [data, test, new_rows])

    spec, searches = SPECS[FAMILIES[model]].of(params), "cv" in (C, chosen)
    inference: Any = None
    is_asked |= is_unpenalized and bool(options.sampling_weight) and not class_weight
    if is_unpenalized:  # Then the units of the columns change nothing.
        inference, standardize = (intervals or "profile") if is_asked else "summary", False
        spec = FirthSpec() if firth else LimitSpec() if is_asked else spec
    if ordered is not None or options.matched:
        spec = MatchedSpec() if ordered is None else OrderedSpec(flags.order(ordered))
    if inference in ("profile", "wald"):
        options = replace(options, most_features=MAX_INFERENCE_COEFFICIENTS)
    missing = options.missing or ("drop" if is_unpenalized else None)
    has_folds = bool(searches or width == "cv" or options.time or (report and not options.matched))
    has_folds = has_folds if folds is None else bool(folds)
    uses_folds = has_folds or searches or width == "cv" or isinstance(cut, str)
    uses_folds |= model == "svm" and bool(cut)
    if model == "additive":  # It searches by itself, on folds that only a cluster cannot group.
        spec = _additive_spec(strength, pairs, increasing or [], decreasing or [], steps)
        searches, uses_folds = False, uses_folds or not scheduler
    options = replace(
        options,
        reference_levels=is_unpenalized,
        missing=missing,
        has_folds=uses_folds,
        has_errors=is_unpenalized,
        is_direct=spec.takes_cells,
    )
    n_folds = FOLDS if is_loo or not folds else folds
    held_out: Any = "loo" if is_loo else "folds" if has_folds else None
    training.fit(
        data,
        options,
        Recipe(
            spec, searches, standardize, class_weight, 1, cut, n_folds, linear_spec, width == "cv"
        ),
        training.Job(
            test,
            positive,
            reference,
            held_out,
            inference,
            robust,
            flags.seconds(max_time),
            scheduler,
            Questions(effects, diagnostics, flags.contrast(contrast), smaller, new_rows),
        ),
        training.Outputs(output, report, as_json, table),
    )
