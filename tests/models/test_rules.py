"""What every rule that predicts one label must satisfy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from separatrix.formats import records
from separatrix.models.model import Model
from separatrix.models.rules import RULES, OneAgainstOne


@pytest.fixture(params=[2, 3, 5])
def k(request):
    return request.param


@pytest.fixture(params=[name for name, rule in RULES.items() if not rule.is_multilabel])
def model(request, k, rng):
    rule = RULES[request.param]
    count = len(rule.sides(k))
    coef, intercept = rng.normal(size=(count, 4)), rng.normal(size=count)
    if rule.is_cumulative:
        coef, intercept = coef[[0] * count], -np.sort(intercept)
    return Model(np.arange(k), 4, rule, coef, intercept)


@pytest.fixture
def X(rng):
    return rng.normal(size=(200, 4))


def labels(model, X):
    return model.labels(model.scores(X))


def with_theta(model, theta):
    return replace(model, coef=theta[:, :-1], intercept=theta[:, -1])


def test_a_plane_for_each_of_the_sides_is_valid(model, k):
    assert len(model.sides()) in model.rule.plane_counts(k)


def test_the_label_has_the_highest_class_score(model, X):
    best = model.class_scores(model.scores(X)).argmax(axis=1)
    np.testing.assert_array_equal(labels(replace(model, break_ties=True), X), best)


def test_contrasts_keep_the_labels(model, X):
    centred = with_theta(model, model.rule.contrasts(model.theta))
    np.testing.assert_array_equal(labels(centred, X), labels(model, X))


def test_the_votes_of_the_pairs_keep_the_labels(model, X, k):
    if model.rule.is_cumulative and k > 2:
        with pytest.raises(ValueError, match="ordered classes"):
            model.rule.by_pair(model.theta)
        return
    voting = replace(with_theta(model, model.rule.by_pair(model.theta)), rule=OneAgainstOne())
    np.testing.assert_array_equal(labels(voting, X), labels(model, X))


def test_probabilities_are_what_the_rule_declares(model, X):
    scores = model.scores(X)
    if model.rule.has_probabilities:
        P = model.probabilities(scores)
        np.testing.assert_allclose(P.sum(axis=1), 1)
        np.testing.assert_allclose(P, np.exp(model.log_probabilities(scores)))
        np.testing.assert_array_equal(P.argmax(axis=1), labels(model, X))
    if model.rule.is_softmax_of_class_scores:
        expected = softmax(model.class_scores(scores), axis=1)
        np.testing.assert_allclose(model.probabilities(scores), expected)


@pytest.mark.parametrize("model", ["softmax", "cumulative", "independent"], indirect=True)
def test_log_slopes_are_those_of_the_log_probabilities(model, X):
    def logs(change):
        moved = replace(model, intercept=model.intercept + change)
        return moved.log_probabilities(moved.scores(X))

    steps = 1e-7 * np.eye(len(model.intercept))
    expected = np.dstack([(logs(step) - logs(-step)) / 2e-7 for step in steps])
    np.testing.assert_allclose(model.rule.log_slopes(model, model.scores(X)), expected, 1e-6, 1e-7)


def test_a_record_holds_the_name_of_the_rule(model):
    tree = records.encode(model)
    assert tree["fields"]["rule"] == model.rule.name
    assert records.decode(tree).rule == model.rule


def test_the_released_names_are_still_rules():
    assert RULES.keys() >= {"softmax", "rest", "rest-logistic", "pairs"}
