"""Every public name documents itself in numpydoc's form, with an example that runs."""

import ast
import doctest
import inspect
from dataclasses import fields
from pkgutil import resolve_name

import pytest
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate
from sklearn.base import BaseEstimator

import separatrix as sx

NAMES = [f"separatrix.{name}" for name in sx.__all__]
NAMES += [f"separatrix.plot.{name}" for name in sx.plot.__all__]
ESTIMATORS = [
    name
    for name in NAMES
    if inspect.isclass(kind := resolve_name(name)) and issubclass(kind, BaseEstimator)
]
# A long description and "See Also" are optional, and a class's summary may be a noun.
OPTIONAL = {"ES01", "SA01", "SS05"}


def our_methods(name):
    """Not those that scikit-learn's bases bring, or generate."""
    kind = resolve_name(name)
    ours = [
        base for base in getattr(kind, "__mro__", ()) if base.__module__.startswith("separatrix")
    ]
    found = {key for base in ours for key, value in vars(base).items() if not key.startswith("_")}
    return [
        f"{name}.{key}"
        for key in sorted(found)
        if inspect.isfunction(getattr(kind, key, None)) and not key.endswith("_request")
    ]


def faults(name, allowed=()):
    return [each for each in validate(name)["errors"] if each[0] not in {*OPTIONAL, *allowed}]


def sections(name):
    return NumpyDocString(inspect.getdoc(resolve_name(name)))


def run_example(name):
    """It gets no names for free, so it can be pasted as it is."""
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(resolve_name(name)), {}, name, "", 0
    )
    runner, lines = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE), []
    result = runner.run(example, out=lines.append, clear_globs=False)
    pyplot.close("all")
    assert result.attempted
    assert not result.failed, "".join(lines)
    return example.globs


@pytest.mark.parametrize("name", NAMES)
def test_a_name_has_its_parameters_errors_and_an_example(name, tmp_path, monkeypatch):
    subject = resolve_name(name)
    assert not faults(name, ["PR01"] * (subject is sx.Norm))  # A protocol is never called.
    assert sections(name)["Raises"] or (inspect.isclass(subject) and name not in ESTIMATORS)
    monkeypatch.chdir(tmp_path)
    run_example(name)


@pytest.mark.parametrize("name", [method for name in NAMES for method in our_methods(name)])
def test_a_method_has_its_parameters_and_its_result(name):
    assert not faults(name, ["EX01"])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_lists_what_its_fit_adds(name):
    kind = resolve_name(name)
    model = next(each for each in run_example(name).values() if isinstance(each, kind))
    added = {key for key in dir(model) if key.endswith("_") and not key.startswith("_")}
    listed = {key for each in sections(name)["Attributes"] for key in each.name.split(", ")}
    assert not (added | {"feature_names_in_", "certificate_"}) - listed


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_stated_default_is_the_true_one(name):
    stated = {
        each.name: each.type.partition("default=")[2] for each in sections(name)["Parameters"]
    }
    for field in fields(resolve_name(name)):
        if text := stated.get(field.name):
            assert ast.literal_eval(text) == field.default, field.name
