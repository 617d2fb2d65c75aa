"""Train a linear layer by the triplet loss of Calderaro et al. (WILF 2021).

The updates are implemented here, because torch's optimisers load a compiler that takes seconds and
crashes a viewer which draws with Mesa.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_metric_learning.distances import CosineSimilarity
from pytorch_metric_learning.losses import TripletMarginLoss
from pytorch_metric_learning.miners import TripletMarginMiner
from pytorch_metric_learning.reducers import AvgNonZeroReducer

from ..torch_runtime import use_one_thread

Features = NDArray[np.float32]

MARGIN = 0.2
_PUBLISHED_EPOCHS, _PUBLISHED_BATCH_SIZE = 20, 32

Classes = NDArray[np.intp]


def compute_triplet_loss(embedding: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """Return the mean non-zero margin loss of a batch's semi-hard triplets, or 0 if it has none."""
    cosine = CosineSimilarity()
    triplets = TripletMarginMiner(MARGIN, "semihard", distance=cosine)(embedding, classes)
    loss = TripletMarginLoss(MARGIN, distance=cosine, reducer=AvgNonZeroReducer())
    result: torch.Tensor = loss(embedding, classes, triplets)
    return result


@use_one_thread()
def fit_anchored(
    features: Features,
    classes: Classes,
    sample_weights: NDArray[np.float64],
    *,
    dimensions: int,
    steps: int,
    batch: int,
    rate: float,
    rng: np.random.Generator,
) -> tuple[Features, Features]:
    """Return the weight and bias of a layer, with batches sampled by ``sample_weights``.

    The last output is the constant 1. Weak features then give a small angle from that axis, and are
    not normalized to full length towards an arbitrary class. Training starts from the class means
    and is short, which keeps the layer from overfitting to single patients.
    """
    feature_mean = (sample_weights @ features).astype(np.float32)
    features = features - feature_mean
    _, singular_values, directions = np.linalg.svd(
        compute_class_means(features, classes, sample_weights), full_matrices=False
    )
    initial_weight = np.zeros((dimensions - 1, features.shape[1]))
    component_count = min(len(initial_weight), len(directions))
    initial_weight[:component_count] = (singular_values[:, None] * directions)[:component_count]
    mean_square = sample_weights @ np.square(features @ initial_weight.T).sum(axis=1)
    initial_weight /= max(np.sqrt(mean_square), 1e-12)
    weight_norm = float(np.linalg.norm(initial_weight))
    noise_scale = 0.01 * weight_norm / np.sqrt(initial_weight.size)
    initial_weight += rng.normal(0, noise_scale, initial_weight.shape)

    weight = torch.tensor(initial_weight, dtype=torch.float32, requires_grad=True)
    for _ in range(steps):
        batch_indices = rng.choice(len(features), batch, p=sample_weights)
        outputs = torch.tensor(features[batch_indices]) @ weight.T
        embedding = torch.nn.functional.pad(outputs, (0, 1), value=1)
        loss = compute_triplet_loss(embedding, torch.tensor(classes[batch_indices]))
        (gradient,) = torch.autograd.grad(loss, weight)
        weight.data -= rate * weight_norm**2 * gradient
    layer = np.pad(weight.detach().numpy(), ((0, 1), (0, 0)))
    return layer, np.eye(dimensions, dtype=np.float32)[-1] - layer @ feature_mean


@use_one_thread()
def fit_published(
    features: Features, classes: Classes, *, dimensions: int, rng: np.random.Generator
) -> tuple[Features, Features]:
    """Return the weight and bias of a layer trained from a random start, as in the paper."""
    bound = 1 / np.sqrt(features.shape[1])
    weight, bias = (
        torch.tensor(rng.uniform(-bound, bound, shape), dtype=torch.float32, requires_grad=True)
        for shape in ((dimensions, features.shape[1]), dimensions)
    )
    layer, mean_squares = (weight, bias), (torch.zeros_like(weight), torch.zeros_like(bias))
    batch_count = -(-len(features) // _PUBLISHED_BATCH_SIZE)
    for _ in range(_PUBLISHED_EPOCHS):
        for batch_indices in np.array_split(rng.permutation(len(features)), batch_count):
            embedding = torch.tensor(features[batch_indices]) @ weight.T + bias
            loss = compute_triplet_loss(embedding, torch.tensor(classes[batch_indices]))
            gradients = torch.autograd.grad(loss, layer)
            for values, gradient, mean_square in zip(layer, gradients, mean_squares, strict=True):
                apply_rmsprop_step(values.data, gradient, mean_square)
    return weight.detach().numpy(), bias.detach().numpy()


def apply_rmsprop_step(
    values: torch.Tensor, gradient: torch.Tensor, mean_square: torch.Tensor
) -> None:
    """Update values in place, at the paper's learning rate of 1e-5 and weight decay of 1e-4."""
    gradient = gradient + 1e-4 * values
    mean_square.lerp_(gradient**2, 0.01)
    values -= 1e-5 * gradient / (mean_square.sqrt() + 1e-8)


def compute_class_means(
    features: Features, classes: Classes, sample_weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    class_weights = np.eye(classes.max() + 1)[classes].T * sample_weights
    return np.asarray(class_weights @ features / class_weights.sum(axis=1, keepdims=True))
