"""The intervals and tests of a study, on simulated participants and routes."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from wayword.scoring.ratings.crossed import Design


def simulate(random, participants, routes, each, ease, lead=0.0):
    """Return which intervals of one study miss the truth, and which tests find something.

    People differ in skill and in the system that suits them. Routes and their instructions differ
    in difficulty. A walk succeeds if the sum of those, ``ease`` and noise is above 0.
    """
    who = np.repeat(np.arange(participants), each)
    route = np.concatenate([random.permutation(routes)[:each] for _ in range(participants)])
    system = (who + np.arange(len(who)) % each) % 2
    of_people, of_routes = (
        random.normal(0, 0.6, (count, 1)) + random.normal(0, 0.4, (count, 2))
        for count in (participants, routes)
    )
    spread = np.sqrt(2 * (0.6**2 + 0.4**2) + 1)
    merit = (
        of_people[who, system] + of_routes[route, system] + random.normal(size=len(who))
    ) / spread
    merit += lead * system
    design, success = Design(who, route), (merit + ease > 0) * 1.0
    values = success, np.exp(0.7 * merit), np.clip(np.round(4 + 1.5 * merit), 1, 7)
    truths = stats.norm.cdf(ease), np.exp(0.7**2 / 2), 4
    found = {}
    for mean, own, truth in zip(
        (design.share, design.duration, design.mean), values, truths, strict=True
    ):
        first, second = (np.where(system == k, own, np.nan) for k in (0, 1))
        interval = mean(first)
        found[f"{mean.__name__} missed"] = interval.low > truth or interval.high < truth
        found[f"{mean.__name__} differs"] = design.difference(first, second).p < 0.05
    metric = random.lognormal(size=(routes, 2))[route, system]
    found["correlates"] = design.correlation(metric, success).p < 0.05
    return found


def shares(studies, *design):
    random, counts = np.random.default_rng(0), Counter()
    for _ in range(studies):
        counts.update({name: int(hit) for name, hit in simulate(random, *design).items()})
    return {name: count / studies for name, count in counts.items()}


@pytest.mark.slow
@pytest.mark.parametrize("design", [(6, 12, 6, 0), (20, 48, 12, 0.5), (40, 8, 8, 1.3)])
def test_nothing_is_found_by_chance_in_more_than_one_study_in_twenty(design):
    # An exact test passes this bound in 999 of 1,000 such simulations.
    assert max(shares(200, *design).values()) <= stats.binom.ppf(0.999, 200, 0.05) / 200


def test_a_real_lead_is_found():
    assert shares(40, 20, 48, 12, -0.3, 0.8)["share differs"] > 0.8


def test_independent_walks_give_the_textbook_answers():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    design = Design(range(200), range(200))
    assert design.mean(x)[2:4] == pytest.approx(stats.ttest_1samp(x, 0).confidence_interval())
    wilson = stats.binomtest(int((x > 1).sum()), 200).proportion_ci(method="wilson")
    assert design.share((x > 1) * 1.0)[2:4] == pytest.approx(wilson, abs=1e-3)
    fisher = stats.pearsonr(x, x + y)
    assert design.correlation(x, x + y).value == pytest.approx(fisher.statistic)
    assert design.correlation(x, x + y)[2:4] == pytest.approx(
        fisher.confidence_interval(), abs=0.02
    )


def test_repeated_walks_do_not_narrow_an_interval_and_too_few_give_none():
    values, who = np.random.default_rng(0).normal(size=8), np.arange(8)
    once = Design(who, who).mean(values)
    assert Design(np.tile(who, 9), range(72)).mean(np.tile(values, 9))[1:4] == pytest.approx(
        once[1:4]
    )
    assert np.isnan(Design(who % 4, who).share((values > 0) * 1.0).low)
    assert Design(who, who).share(np.ones(8))[1:4] == pytest.approx((1, 0.589, 1), abs=1e-3)
    assert Design(who, who).mean(np.full(8, np.nan)).walks == 0
