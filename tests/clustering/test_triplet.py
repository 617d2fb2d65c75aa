import itertools

import numpy as np
import pytest
import torch

from napari_fuzzy_pathology.clustering.triplet import (
    MARGIN,
    apply_rmsprop_step,
    compute_triplet_loss,
)


def test_the_loss_is_the_mean_over_semi_hard_triplets():
    points = np.random.default_rng(0).normal(size=(12, 4))
    classes = np.arange(12) % 3
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    similarity_gaps = [
        unit[a] @ unit[p] - unit[a] @ unit[n]
        for a, p, n in itertools.permutations(range(12), 3)
        if classes[a] == classes[p] != classes[n]
    ]
    expected = np.mean([MARGIN - gap for gap in similarity_gaps if 0 < gap < MARGIN])
    assert compute_triplet_loss(
        torch.tensor(points), torch.tensor(classes)
    ).item() == pytest.approx(expected)


@pytest.mark.parametrize("classes", [[0, 0, 0, 0], [0, 1, 2, 3], [0, 0, 1, 1]])
def test_a_batch_with_no_triplet_gives_zero_and_no_nan(classes):
    points = torch.tensor([[1.0, 0], [1, 0], [-1, 0], [-1, 0]], requires_grad=True)
    loss = compute_triplet_loss(points, torch.tensor(classes))
    loss.backward()
    assert loss.item() == 0
    assert not points.grad.any()


def test_rmsprop_matches_torch():
    actual, expected = torch.ones(5), torch.ones(5, requires_grad=True)
    optimiser, mean_square = (
        torch.optim.RMSprop([expected], lr=1e-5, weight_decay=1e-4),
        torch.zeros(5),
    )
    for gradient in torch.randn(20, 5, generator=torch.Generator().manual_seed(0)) * 1e-3:
        expected.grad = gradient.clone()
        optimiser.step()
        apply_rmsprop_step(actual, gradient, mean_square)
    np.testing.assert_allclose(actual - 1, expected.detach() - 1, atol=1e-6)
