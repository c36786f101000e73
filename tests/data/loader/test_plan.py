import itertools
from collections import Counter

import numpy as np
import pytest

from gputok.data.draws import Draws
from gputok.data.loader.plan import Budget, CountPlan, Ranks, TokenPlan, permutation


@pytest.mark.parametrize("count", [1, 2, 16, 17, 1000, 40_000])
def test_shuffling_is_a_permutation(count):
    assert sorted(permutation("samples", count, Draws(3, 1)).tolist()) == list(range(count))


def test_every_order_is_about_as_likely():
    orders = Counter(tuple(permutation("samples", 3, Draws(seed)).tolist()) for seed in range(300))
    assert len(orders) == 6 and min(orders.values()) > 30


def test_a_vast_epoch_is_planned_at_once():
    plan = CountPlan(10**12, 4, Draws(), Ranks(1, 2, False))
    assert len(plan) == 125 * 10**9
    assert next(plan.batches(10**11)).max() > 2**32


@pytest.mark.parametrize(("world_size", "keep_all"), list(itertools.product([1, 2, 3, 5], [False, True])))
def test_ranks_share_out_the_samples(world_size, keep_all):
    for count, batch_size in itertools.product(range(30), [1, 2, 4]):
        ranks = [Ranks(rank, world_size, keep_all) for rank in range(world_size)]
        plans = [CountPlan(count, batch_size, None, rank) for rank in ranks]
        shares = [[batch.tolist() for batch in plan.batches(0)] for plan in plans]
        stream = [list(range(count))[start : start + batch_size] for start in range(0, count, batch_size)]
        assert shares == [list(rank.deal(stream)) for rank in ranks]
        assert list(map(len, plans)) == list(map(len, shares))
        for first in range(len(plans[0]) + 2):
            assert [batch.tolist() for batch in plans[0].batches(first)] == shares[0][first:]

        batches = [batch for share in shares for batch in share]
        seen = sorted(sample for batch in batches for sample in batch)
        assert all(1 <= len(batch) <= batch_size for batch in batches)
        assert len(set(seen)) == len(seen) > count - world_size
        if keep_all or (batch_size > 1 and count >= world_size):
            assert seen == list(range(count))
        if not keep_all or (batch_size > 1 and count >= world_size):
            assert len(set(map(len, shares))) == 1


@pytest.mark.parametrize("packed", [False, True])
def test_token_budget_is_kept_and_filled(packed):
    lengths = np.random.default_rng(0).integers(0, 200, 3000)
    budget = Budget(2000, packed, added=2)
    shares = [
        list(TokenPlan(lengths, budget, Draws(), Ranks(rank, 7, False)).batches(0)) for rank in range(7)
    ]
    batches = [batch for share in shares for batch in share]
    sizes = [
        (lengths[batch] + 2).sum() if packed else (lengths[batch].max() + 2) * len(batch) for batch in batches
    ]
    assert len(set(map(len, shares))) == 1
    assert sorted(np.concatenate(batches)) == list(range(3000))
    assert max(sizes) <= 2000
    assert (lengths + 2).sum() > 0.88 * 2000 * len(batches)
