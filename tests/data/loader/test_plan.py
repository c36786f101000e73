import itertools
from collections import Counter

import numpy as np
import pytest

from gputok.data.draws import Draws, permutation
from gputok.data.loader.batching import Batching
from gputok.data.loader.budget import Budget
from gputok.data.loader.plan import CountPlan, Remainder, TokenPlan
from gputok.data.loader.runs import Run, regrouped


def as_lists(runs):
    return [[part.tolist() for part in np.split(run.indices, run.sizes.cumsum()[:-1])] for run in runs]


def batches_of(plan, rank, first):
    return [batch for run in as_lists(plan.runs(rank, first)) for batch in run]


def test_runs_are_regrouped_by_the_size_of_the_moment():
    runs = [Run(np.arange(5), np.array([2, 1, 2])), Run(np.arange(5, 9), np.array([1, 3]))]
    sizes = iter([1, 3, 4])
    assert as_lists(regrouped(runs, lambda: next(sizes))) == [[[0, 1]], [[2], [3, 4], [5]], [[6, 7, 8]]]
    # The second run is not even planned.
    rest = iter(runs)
    assert as_lists(regrouped(rest, lambda: 2, 3)) == [[[0, 1], [2]], [[3, 4]]]
    assert next(rest) is runs[1]


@pytest.mark.parametrize("count", [1, 2, 16, 17, 1000, 40_000])
def test_shuffling_is_a_permutation(count):
    assert sorted(permutation("samples", count, Draws(3, 1)).tolist()) == list(range(count))


def test_a_position_gives_the_same_alone_as_among_many():
    draws, positions = Draws(3, 1), np.arange(0, 5000, 7)
    alone = [draws.shuffled("samples", position[None], 5000)[0] for position in positions]
    assert draws.shuffled("samples", positions, 5000).tolist() == alone
    assert draws.shuffled("samples", np.array([0, 10**12 - 1]), 10**12).tolist() == [
        155222776754,
        722836585612,
    ]
    for outside in (-1, 5000):
        with pytest.raises(IndexError, match="outside range"):
            draws.shuffled("samples", np.array([0, outside]), 5000)


def test_every_order_is_about_as_likely():
    orders = Counter(tuple(permutation("samples", 3, Draws(seed)).tolist()) for seed in range(300))
    assert len(orders) == 6 and min(orders.values()) > 30


def test_a_vast_epoch_is_planned_at_once():
    plan = CountPlan(Remainder(10**12, Draws()), 4, Batching(4, 2))
    assert plan.count == 250 * 10**9
    assert next(plan.runs(1, 10**11)).indices.max() > 2**32


@pytest.mark.parametrize(("world_size", "evaluation"), list(itertools.product([1, 2, 3, 5], [False, True])))
def test_ranks_share_out_the_samples(world_size, evaluation):
    for count, batch_size in itertools.product(range(30), [1, 2, 4]):
        batching, ranks = Batching(batch_size, world_size, evaluation), range(world_size)
        plan = CountPlan(Remainder(count, None), batch_size, batching)
        shares = [batches_of(plan, rank, 0) for rank in ranks]
        stream = [list(range(count))[start : start + batch_size] for start in range(0, count, batch_size)]
        steps = list(batching.steps(stream))
        assert shares == [[groups[rank] for groups in steps if rank < len(groups)] for rank in ranks]
        assert plan.count == sum(map(len, shares))
        for first in range(len(shares[0]) + 2):
            assert batches_of(plan, 0, first) == shares[0][first:]

        batches = [batch for share in shares for batch in share]
        seen = sorted(sample for batch in batches for sample in batch)
        assert all(1 <= len(batch) <= batch_size for batch in batches)
        assert len(set(seen)) == len(seen) > count - world_size
        if evaluation or (batch_size > 1 and count >= world_size):
            assert seen == list(range(count))
        if not evaluation or (batch_size > 1 and count >= world_size):
            assert len(set(map(len, shares))) == 1


@pytest.mark.parametrize("packed", [False, True])
def test_token_budget_is_kept_and_filled(packed):
    lengths = np.random.default_rng(0).integers(0, 200, 3000)
    budget = Budget(2000, packed, added=2)
    plan = TokenPlan(Remainder(3000, Draws()), budget, Batching(budget, 7), lengths.take)
    shares = [batches_of(plan, rank, 0) for rank in range(7)]
    batches = [batch for share in shares for batch in share]
    sizes = [
        (lengths[batch] + 2).sum() if packed else (lengths[batch].max() + 2) * len(batch) for batch in batches
    ]
    assert len(set(map(len, shares))) == 1
    assert sorted(np.concatenate(batches)) == list(range(3000))
    assert max(sizes) <= 2000
    assert (lengths + 2).sum() > 0.88 * 2000 * len(batches)


@pytest.mark.parametrize("drop_last", [False, True])
def test_plans_take_over_from_each_other_across_pools(monkeypatch, drop_last):
    monkeypatch.setattr("gputok.data.loader.plan._MOST_POOL_SAMPLES", 23)
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 40, 150)
    for trial in range(60):
        remainder, seen = Remainder(150, Draws(trial) if trial % 3 else None), []
        for steps in (*rng.integers(0, 6, 3).tolist(), 150):
            batching = Batching(1, int(rng.integers(1, 6)), not drop_last, drop_last)
            if rng.random() < 0.3:
                plan = CountPlan(remainder, int(rng.integers(1, 7)), batching)
            else:
                plan = TokenPlan(remainder, Budget(100, rng.random() < 0.5), batching, lengths.take)
            shares = [batches_of(plan, rank, 0) for rank in range(batching.world_size)]
            assert batches_of(plan, 0, steps) == shares[0][steps:]
            assert not drop_last or len(set(map(len, shares))) == 1
            seen += [sample for share in shares for batch in share[:steps] for sample in batch]
            remainder = plan.after(steps)
        assert len(set(seen)) == len(seen) and not len(remainder) and (drop_last or len(seen) == 150)
