import numpy as np
import pytest
import torch

from mmpll.datasets.folds import VALIDATION_FOLD, FoldSampler, assign_folds
from mmpll.fitting.holdout import compute_candidate_scores, select_epoch
from mmpll.fitting.images import choose_image_recipe
from mmpll.fitting.recipe import Options


def test_candidate_scores_match_worked_values():
    logits = np.log([[0.5, 0.2, 0.2, 0.1]] * 2)
    candidates = np.array([[1, 1, 0, 0], [0, 1, 1, 0]], dtype=bool)
    covered, approximated = compute_candidate_scores(logits, candidates)
    assert covered.tolist() == [1, 0]
    assert approximated == pytest.approx([5 / 7, 0])


def test_select_epoch_prefers_earlier_epoch_only_if_significantly_better():
    rng = np.random.default_rng(0)

    def sample_scores(*rates):
        return np.stack([rng.permutation(1000) < 1000 * rate for rate in rates]).astype(float)

    assert select_epoch(sample_scores(0.5, 0.81, 0.80, 0.80)) == 4
    assert select_epoch(sample_scores(0.5, 0.81, 0.80, 0.70)) == 3


def test_assign_folds_stratifies_classes_and_keeps_linked_samples_together():
    labels = np.repeat([0, 1, 2], [90, 20, 10])
    folds = assign_folds(np.eye(3, dtype=bool)[labels], [[0, 1, 2], [2, 50], [60, 61]], 5, seed=0)
    assert len(set(folds[[0, 1, 2, 50]])) == 1 and folds[60] == folds[61]
    assert np.bincount(folds).tolist() == [24] * 5
    assert np.bincount(folds[labels == 2]).tolist() == [2] * 5


def test_fold_sampler_excludes_held_out_fold_and_validation_samples():
    np.save('folds.npy', [0, 1, 2, 0, 1, VALIDATION_FOLD])
    assert sorted(FoldSampler(range(6), 'folds.npy', held_out=1)) == [0, 2, 3]
    assert sorted(FoldSampler(range(6), 'folds.npy')) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ('method', 'has_gpu', 'image_count', 'native_size', 'expected'),
    [
        ('rivals', False, 300, 1000, (True, 224, 3)),
        ('rivals', False, 3000, 1000, (True, 140, 3)),
        ('rivals', False, 100_000, 1000, (True, 98, 1)),
        ('rivals', True, 100_000, 1000, (False, 224, 3)),
        ('rivals', True, 300, 32, (False, 98, 3)),
        (None, False, 3000, 32, (True, 224, 1)),
        (None, False, 15_000, 32, (True, 140, 1)),
        (None, True, 100_000, 1000, (True, 224, 1)),
    ],
)
def test_image_recipe_defaults_depend_on_dataset_and_hardware(
    method, has_gpu, image_count, native_size, expected, monkeypatch
):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: has_gpu)
    recipe = choose_image_recipe(image_count, native_size, Options(method))
    assert (recipe.freeze, recipe.image_size, recipe.cached_views) == expected
