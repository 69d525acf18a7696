"""Records as plain trees, under names of their own, for model files and for pickles.

The names below are the format's. Classes and fields may be renamed or moved freely, as long as
the fields keep their order. A new field goes last, with a default.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar

from separatrix import basis, certificate
from separatrix.data.scaling import Scaling
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit.separability import Findings
from separatrix.formats import migrations
from separatrix.inference.analysis import Request
from separatrix.models import results
from separatrix.models.model import Model
from separatrix.models.predictor import Deferred, Support
from separatrix.models.rules import RULES, Rule
from separatrix.models.schema import Column, Formula, Schema
from separatrix.problems.penalties import Penalty
from separatrix.readers.schema import Data
from separatrix.selection.path import Path
from separatrix.solvers.lasso.path import Point

RESULTS: dict[str, tuple[Any, str]] = {
    "Steps": (results.Steps, "n_iter_"),
    "Gaps": (results.Gaps, "relative_gaps_"),
    "Inference": (results.Inference, "covariance deviance null_deviance is_reliable survey_df"),
    "Separating": (results.Separating, "lam_ loss_ separates_ lam_bound_"),
    "Margin": (results.Margin, "margin_ intercept_interval_"),
    "JointMargin": (results.JointMargin, "margin_"),
    "TrainingInput": (results.TrainingInput, "class_weight_ shape_fit_ is_sparse is_matrix"),
    "Axes": (results.Axes, "means_ priors_ xbar_ scalings_ explained_variance_ratio_ rank_"),
    "Covariance": (results.Covariance, "covariance_"),
    "Typical": (results.Typical, "means low high"),
    "Shapes": (results.Shapes, "C_ counts loss straight_loss is_cut_short"),
    "Profile": (results.Profile, "axes counts n_rows"),
    "Absent": (results.Absent, "all_classes present"),
    "Search": (results.Search, "C_ Cs_ scores_ path_gap_"),
    "SearchedKernels": (results.SearchedKernels, "gamma_ gammas_"),
    "SearchedPaths": (results.SearchedPaths, "l1_ratio_ l1_ratios_ coefs_paths_"),
}
LOGISTIC_FIELDS = "ridge lasso intercept dual_point aliases terms has_offset"
LIKELIHOOD_FIELDS = "dual_point aliases proof has_offset"
RECORDS: dict[str, tuple[Any, str]] = RESULTS | {
    "Model": (
        Model,
        "classes n_features rule coef intercept kernel held_support scaling file_order platt "
        "break_ties shows_pairs threshold positive prior_shift basis estimator params "
        "certificate results schema column_names",
    ),
    "Support": (Support, "rows counts dual_coef vectors"),
    "Basis": (basis.Basis, "terms"),
    "Term": (basis.Term, "axes designs"),
    "Axis": (basis.Axis, "column knots values is_stepped"),
    "Scaling": (Scaling, "centre scale"),
    "Schema": (
        Schema,
        "columns label weight header has_header missing index_base na formula outcomes not_na "
        "weight_unit matched",
    ),
    "Column": (
        Column,
        "name kind fill levels has_reference style spellings codes signs is_ordered is_discrete "
        "reads_bounds is_nominal is_direct keeps_blanks own_codes lacked_blanks reads_months",
    ),
    "Data": (
        Data,
        "X y schema sample_weight lines positions unit notes groups clusters parts copies "
        "sets strata stratum_sizes values times segments",
    ),
    "Request": (
        Request,
        "reference is_profile level is_robust units is_clustered is_survey copies counts_units "
        "strata stratum_sizes",
    ),
    "Path": (Path, "spec unit classes class_weight has_offset tol least_weight Cs points"),
    "Point": (Point, "shape places values loss primal dual doubtful steps limit"),
    "Penalty": (Penalty, "width ridge lasso intercept terms aliases"),
    "LogisticSpec": (
        LogisticSpec,
        "C l1_ratio fit_intercept penalty_factors feature_groups bounds standardize",
    ),
    "Findings": (Findings, "proof boundary_rows conflict_rows common_point fragile"),
    "Certificate": (certificate.Certificate, "primal dual status tol claim class_weight history"),
    "Kernel": (certificate.Kernel, "name gamma degree coef0 function"),
    "LogisticClaim": (
        certificate.LogisticClaim,
        LOGISTIC_FIELDS,
    ),
    "AdditiveClaim": (certificate.AdditiveClaim, LOGISTIC_FIELDS),
    "TargetsClaim": (certificate.TargetsClaim, "ridges intercept"),
    "FirthClaim": (certificate.FirthClaim, LOGISTIC_FIELDS),
    "LimitClaim": (certificate.LimitClaim, f"{LOGISTIC_FIELDS} proof"),
    "OrderedClaim": (certificate.OrderedClaim, LIKELIHOOD_FIELDS),
    "MatchedClaim": (certificate.MatchedClaim, LIKELIHOOD_FIELDS),
    "Formula": (
        Formula,
        "text available variables counts features terms has_intercept has_offset state levels "
        "right left left_variables means counts_truths",
    ),
    "ColumnTerms": (certificate.ColumnTerms, "factors groups lower upper scale"),
    "NormClaim": (
        certificate.NormClaim,
        "lam norm growth intercept dual_points knots lines floor pulls",
    ),
    "Floor": (certificate.Floor, "fit classes rows"),
    "MarginClaim": (certificate.MarginClaim, "C squared intercept is_l1"),
    "NuClaim": (certificate.NuClaim, "nu"),
    "OneClassClaim": (certificate.OneClassClaim, "nu"),
    "JointMarginClaim": (certificate.JointMarginClaim, "C intercept"),
    "DiscriminantClaim": (
        certificate.DiscriminantClaim,
        "priors kept rank_tol target scale span is_centred covariance",
    ),
    "SeparationProof": (certificate.SeparationProof, "fit_intercept direction witnesses"),
    "Witness": (certificate.Witness, "vectors weights basis"),
}
NAMES = {kind: name for name, (kind, _) in RECORDS.items()}
Leaf = Callable[[Any], Any]  # Converts whatever is neither a record nor a container.


def _attributes(name: str) -> dict[str, str]:
    kind, keys = RECORDS[name]
    return dict(zip(keys.split(), (field.name for field in fields(kind)), strict=True))


def encode(value: Any, leaf: Leaf = lambda value: value) -> Any:
    value = value.value if isinstance(value, Deferred) else value
    if isinstance(value, Rule):
        return value.name
    if name := NAMES.get(type(value)):
        items = {key: encode(getattr(value, own), leaf) for key, own in _attributes(name).items()}
        return {"record": name, "fields": items}
    if isinstance(value, Mapping):
        return {"mapping": [[encode(key, leaf), encode(item, leaf)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        nodes = [encode(item, leaf) for item in value]
        return nodes if isinstance(value, list) else {"tuple": nodes}
    return leaf(value)


def decode(node: Any, leaf: Leaf = lambda node: node) -> Any:
    match node:
        case {"record": name, "fields": items}:
            return build(name, {key: decode(item, leaf) for key, item in items.items()})
        case {"mapping": items}:
            return dict(decode(items, leaf))
        case {"tuple": items}:
            return tuple(decode(items, leaf))
        case list():
            return [decode(item, leaf) for item in node]
    return leaf(node)


def _rule_named(name: str) -> Rule:
    if name not in RULES:
        raise ValueError(f"it names the unknown rule {name!r}")
    return RULES[name]


def build(name: str, values: Mapping[str, Any]) -> Any:
    values, own = migrations.upgraded(name, values, RESULTS), _attributes(name)
    if name == "Model":
        values = {**values, "rule": _rule_named(values["rule"])}
    record = RECORDS[name][0](**{own[key]: value for key, value in values.items()})
    return migrations.trimmed(record, values)


def rebuilt(value: Any) -> Any:
    """Early pickles hold our objects themselves, with the fields of their day."""
    if name := NAMES.get(type(value)):
        known = {*_attributes(name), "facts"}  # Not what a property has cached.
        return build(name, {k: rebuilt(item) for k, item in vars(value).items() if k in known})
    return type(value)(map(rebuilt, value)) if type(value) in (list, tuple) else value


class Pickled:
    """Pickles hold the file format's records and not our classes, so that code can move."""

    _records: ClassVar[tuple[str, ...]]  # The attributes that hold them.

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        return state | {name: encode(state[name]) for name in self._records if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        held = {name: decode(state[name], rebuilt) for name in self._records if name in state}
        vars(self).update(state | held)
