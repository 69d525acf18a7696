"""Moving between an estimator's attributes, its model and its pickle."""

import html
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from separatrix.certificate import Array, Certificate, Matrix
from separatrix.data.arrays import dense, is_sparse
from separatrix.estimators import pickles
from separatrix.estimators.bases import BaseEstimator
from separatrix.estimators.parameters import meaning
from separatrix.fit.spec import Spec
from separatrix.models.linear import layout
from separatrix.models.model import Model
from separatrix.models.results import Absent, Result
from separatrix.models.rules import Rule, Softmax


def with_absent(model: Model, all_classes: Array) -> Model:
    if len(all_classes) == len(model.classes):
        return model
    return model.with_results(Absent(all_classes, np.isin(all_classes, model.classes)))


def _stored_as(convert: Callable[[Matrix], Matrix], proof: Certificate | None) -> Any:
    """The certificate with its model-sized tables made sparse, or dense."""
    return proof and replace(proof, claim=proof.claim.widened(convert))


def _as_coef(coef: Any) -> Matrix:
    """Whatever the user has put in `coef_`. An array of floats is not copied."""
    if is_sparse(coef) and coef.ndim == 2:
        return coef
    coef = np.atleast_2d(dense(coef))
    return coef if coef.dtype in (np.float32, np.float64) else coef.astype(float)


class ModelState(BaseEstimator):
    """The public attributes are the truth: where they have been changed, the model follows."""

    # It is None only for a model that no fit of ours gave. `Any` spares callers a test for that.
    certificate_: Certificate | Any
    classes_: Array
    n_features_in_: int
    _fitted: Model
    __dataclass_fields__: ClassVar[dict[str, Any]]  # Each estimator is a dataclass.
    _spec: ClassVar[type[Spec]]
    _rule: ClassVar[Rule] = Softmax()  # For coefficients that no fit of ours gave.

    def _adopt(self, model: Model) -> None:
        for name in ("coef_", *(self._fitted.attributes() if "_fitted" in vars(self) else ())):
            self.__dict__.pop(name, None)
        if model.is_linear:
            model = replace(model, coef=np.asarray(model.coef, order=layout(model.n_features)))
        self._fitted, self.classes_, self.certificate_ = model, model.classes, model.certificate
        self.n_features_in_, self.intercept_ = model.n_features, model.intercept
        if model.coef is not None:
            self.coef_ = model.coef
        if absent := model.result(Absent):
            self.classes_ = absent.all_classes
            if model.rule.has_class_planes:
                self.coef_ = absent.spread(self.coef_.T, 0.0).T
                self.intercept_ = absent.spread(self.intercept_[None], Absent.NEVER)[0]
        if model.column_names is not None:
            self.feature_names_in_ = model.column_names
        self.__dict__.update(model.attributes())

    def _shown(self, model: Model) -> dict[str, Any]:
        """The predictor's fields, as the attributes now have them."""
        coef, intercept, classes = getattr(self, "coef_", None), self.intercept_, self.classes_
        if coef is not model.coef:
            coef = None if model.coef is None else _as_coef(coef)
        if intercept is not model.intercept:
            count = len(model.intercept) if coef is None else coef.shape[0]
            intercept = np.broadcast_to(np.asarray(intercept, dtype=float), count)
        if absent := model.result(Absent):
            classes = np.asarray(classes)[absent.present]
            if model.rule.has_class_planes and coef is not None:
                theta = absent.gather(np.vstack([dense(coef).T, intercept]), len(model.intercept))
                coef, intercept = theta[:-1].T, theta[-1]
        shown = {"coef": coef, "intercept": intercept, "classes": np.asarray(classes)}
        return (
            shown if coef is None or coef is model.coef else shown | {"n_features": coef.shape[1]}
        )

    def _store_as(self, convert: Callable[[Matrix], Matrix]) -> None:
        """Make `coef_` sparse or dense, and with it all else of its size."""
        self.coef_ = convert(self.coef_)
        if "_fitted" in vars(self):
            self.certificate_ = _stored_as(convert, self.certificate_)
            own: Matrix = self._fitted.coef
            coef = self.coef_ if own.shape == self.coef_.shape else convert(own)
            self._fitted = replace(self._fitted, coef=coef, certificate=self.certificate_)

    def _predictor(self) -> Model:
        """The model for predicting. Its `coef` is the user's, and so may be sparse or float32."""
        model = vars(self).get("_fitted")
        if model is None:  # The coefficients may have been set by hand.
            check_is_fitted(self)
            model = Model(
                np.zeros(0), 0, self._rule, np.zeros(0), np.zeros(0), estimator=self._spec.estimator
            )
        changes = {k: v for k, v in self._shown(model).items() if v is not getattr(model, k)}
        return replace(model, **changes) if changes else model

    def _results(self, model: Model) -> Sequence[Result]:
        results: list[Any] = list(model.results)
        return [replace(r, **{name: vars(self)[name] for name in r.attributes()}) for r in results]

    def _model(self) -> Model:
        """All that the user can see, for saving and verifying."""
        model = self._predictor()
        return replace(
            model,
            coef=None if model.coef is None else dense(model.coef).astype(float, copy=False),
            params=self._settings(),
            certificate=_stored_as(dense, vars(self).get("certificate_")),
            results=tuple(self._results(model)),
            column_names=vars(self).get("feature_names_in_"),
        )

    def _setting(self, name: str) -> Any:
        """A parameter. One that a pickle of an earlier release lacks has its default."""
        return meaning(name, getattr(self, name))

    def _settings(self) -> dict[str, Any]:
        return {field.name: self._setting(field.name) for field in fields(self)}

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self) or vars(self).keys() >= {"coef_", "intercept_", "classes_"}

    def __getstate__(self) -> dict[str, Any]:
        return pickles.packed(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.unpacked(state))

    def _with_status(self, page: str) -> str:
        if not (proof := vars(self).get("certificate_")):
            return page
        return f"{page}<p>Last fit. {html.escape(proof.summary())}</p>"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """A notebook shows the status below scikit-learn's diagram."""
        bundle = super()._repr_mimebundle_(**kwargs)
        if proof := vars(self).get("certificate_"):
            bundle["text/plain"] += f"\nLast fit. {proof.summary()}"
        if "text/html" in bundle:
            bundle["text/html"] = self._with_status(bundle["text/html"])
        return bundle

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_  # An AttributeError, if the user has turned diagrams off.
        return lambda: self._with_status(diagram())
