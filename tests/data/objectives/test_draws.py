"""Masks are random, and follow from nothing but the seed, the epoch, the sample and the position."""

import numpy as np
import pytest
import torch

from gputok.data import Loader, MaskedLM

SAMPLES, LENGTH = 256, 2048


def chosen_by(dna, *, epoch=0, probability=0.5, **settings):
    settings = {"batch_size": 64, "add_special_tokens": False} | settings
    loader = Loader([b"A" * LENGTH] * SAMPLES, dna, objective=MaskedLM(probability), **settings)
    loader.set_epoch(epoch)
    return torch.cat([batch.labels.view(-1, LENGTH) != -100 for batch in loader]).numpy()


def is_independent(first, second):
    """Within five standard errors of no correlation."""
    return abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) * first.size**0.5 < 5


@pytest.mark.parametrize("probability", [0.15, 0.5])
def test_neighbours_and_samples_are_independent(dna, probability):
    chosen = chosen_by(dna, probability=probability)
    for distance in (*range(1, 18), 32, 64, 256, 1024):
        assert is_independent(chosen[:, distance:], chosen[:, :-distance]), distance
    for distance in (1, 2, 64):
        assert is_independent(chosen[distance:], chosen[:-distance]), distance
    # Counts vary as a binomial's do: a generator that spaced its choices evenly would pass the checks above.
    for counts, size in ((chosen.sum(0), SAMPLES), (chosen.reshape(-1, 256).sum(1), 256)):
        assert counts.var() == pytest.approx(size * probability * (1 - probability), rel=0.15)


def test_every_pattern_of_eight_neighbours_is_as_likely(dna):
    counts = np.bincount(np.packbits(chosen_by(dna)), minlength=256)
    # A chi-squared of 255 degrees of freedom has a standard deviation of 22.6.
    assert ((counts - counts.mean()) ** 2).sum() / counts.mean() == pytest.approx(255, abs=110)


@pytest.mark.parametrize("other", [{"epoch": 1}, {"seed": 1}])
def test_epochs_and_seeds_are_independent(dna, other):
    assert is_independent(chosen_by(dna, seed=0), chosen_by(dna, **{"seed": 0} | other))


def test_replacements_are_independent_of_their_neighbours(dna):
    (batch,) = Loader(
        [b"A" * 200_000], dna, batch_size=1, objective=MaskedLM(1.0, mask=0, random=1, letters="ACGT")
    )
    drawn = batch.input_ids[0, 1:-1] - 5
    assert ((4 * drawn[1:] + drawn[:-1]).bincount() / len(drawn)).tolist() == pytest.approx(
        [1 / 16] * 16, abs=0.003
    )


@pytest.mark.parametrize("settings", [{"batch_size": 7}, {"packed": True}, {"num_workers": 1}])
def test_batches_do_not_change_a_mask(dna, settings):
    assert np.array_equal(chosen_by(dna), chosen_by(dna, **settings))


def test_ranks_do_not_change_a_mask(dna):
    shares = np.concatenate([chosen_by(dna, rank=rank, world_size=2) for rank in range(2)])
    assert sorted(map(bytes, shares)) == sorted(map(bytes, chosen_by(dna)))


def test_padding_does_not_change_a_mask(dna):
    def labels(**options):
        (batch,) = Loader(["ACGT" * 50], dna, batch_size=1, objective=MaskedLM(0.5), **options)
        return batch.labels[batch.attention_mask == 1].tolist()

    assert labels() == labels(padding="max_length", max_length=300, padding_side="left")


def test_the_windows_of_one_text_get_masks_of_their_own(dna):
    cut = {
        "truncation": True,
        "max_length": LENGTH,
        "return_overflowing_tokens": True,
        "add_special_tokens": False,
    }
    (batch,) = Loader([b"A" * LENGTH * 32] * 2, dna, batch_size=2, objective=MaskedLM(0.5), **cut)
    chosen = (batch.labels != -100).numpy()
    assert is_independent(chosen[1:], chosen[:-1]) and is_independent(chosen[32:], chosen[:32])
