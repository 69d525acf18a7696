"""What every prediction rule must satisfy."""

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


@pytest.fixture(params=RULES)
def model(request, k, rng):
    rule = RULES[request.param]
    count = len(rule.sides(k))
    return Model(np.arange(k), 4, rule, rng.normal(size=(count, 4)), rng.normal(size=count))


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


def test_the_votes_of_the_pairs_keep_the_labels(model, X):
    voting = replace(with_theta(model, model.rule.by_pair(model.theta)), rule=OneAgainstOne())
    np.testing.assert_array_equal(labels(voting, X), labels(model, X))


def test_probabilities_are_what_the_rule_declares(model, X):
    scores = model.scores(X)
    if model.rule.has_probabilities:
        P = model.probabilities(scores)
        np.testing.assert_allclose(P.sum(axis=1), 1)
        np.testing.assert_allclose(P, np.exp(model.log_probabilities(scores)))
        np.testing.assert_array_equal(P.argmax(axis=1), labels(model, X))
    if model.rule.has_log_odds:
        expected = softmax(model.class_scores(scores), axis=1)
        np.testing.assert_allclose(model.probabilities(scores), expected)


def test_a_record_holds_the_name_of_the_rule(model):
    tree = records.encode(model)
    assert tree["fields"]["rule"] == model.rule.name
    assert records.decode(tree).rule == model.rule


def test_the_released_names_are_still_rules():
    assert RULES.keys() >= {"softmax", "rest", "rest-logistic", "pairs"}
