"""Fit the triplet layer and the FCM centres that turn embeddings into cell types."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ..clustering.triplet import compute_triplet_loss
from ..models.backends.base import Backend
from ..models.nucleus_inference import predict
from ..models.nucleus_io import STRIDE, TYPE_CLASSES, compute_working_diameter
from ..models.nucleus_network import TypeHead
from ..nuclei.arrays import Values
from ..nuclei.embeddings import COLOUR_COLUMNS, EmbeddingMap, Embeddings
from ..nuclei.runs import find_runs
from ..torch_runtime import use_one_thread
from .examples import ANY_TYPE, Source, encode_types, sample_source
from .losses import compute_partial_label_loss, unpack_partial_labels
from .nucleus_crops import augment_crop, crop_example

_CROP_SIZE, _MAX_NUCLEI_PER_CROP = 176, 40
_DIMENSIONS, _STEPS, _BATCH_SIZE, _TRIPLET_BATCH_SIZE = 16, 1200, 512, 64
_TRIPLET_WEIGHT = 0.5
_FUZZINESS = 1.35
_LINEAGES = ("neoplastic", "epithelial"), ("lymphocyte", "plasma", "granulocyte")
_LABEL_BALANCE, _LINEAGE_BALANCE, _MAX_LINEAGE_GAIN = 0.35, 0.85, 3


def fit_type_head(backend: Backend, sources: Sequence[Source], crop_count: int) -> TypeHead | None:
    """Return a head, or None if the sources do not name every one of `TYPE_CLASSES`."""
    embeddings, bits, weights = collect_embeddings(backend, sources, crop_count)
    if not all((bits == 1 << index).any() for index in range(len(TYPE_CLASSES))):
        return None
    return fit_head(embeddings, bits, weights)


def collect_embeddings(
    backend: Backend, sources: Sequence[Source], crop_count: int
) -> tuple[Embeddings, NDArray[np.uint8], Values]:
    """Return the embeddings of labelled nuclei in augmented crops, their labels and weights."""
    embeddings, bits, weights = [], [], []
    for index in range(crop_count):
        rng = np.random.default_rng([1, index])
        example = sample_source(sources, rng).sample_example(rng)
        diameter = compute_working_diameter(example.diameter) * rng.lognormal(0, 0.12)
        crop = crop_example(example, diameter / example.diameter, _CROP_SIZE, rng)
        crop = augment_crop(crop, diameter, rng)
        present, labels = np.unique(np.append(0, crop.labels.clip(0)), return_inverse=True)
        runs = find_runs(labels[1:].reshape(crop.labels.shape).astype(np.int32))
        (prediction,) = predict([crop.image], backend, scale_known=True)
        assert prediction.embedding is not None
        rows = EmbeddingMap(prediction.embedding, crop.image, STRIDE).pool(runs, len(present) - 1)
        types = crop.types[present[1:]]
        selected = rng.permutation(np.flatnonzero(types != ANY_TYPE))[:_MAX_NUCLEI_PER_CROP]
        embeddings.append(rows[selected])
        bits.append(types[selected])
        # Otherwise a single-cell image would count for almost nothing.
        weights.append(np.full(len(selected), max(len(selected), 1) ** -0.5))
    return np.concatenate(embeddings), np.concatenate(bits), np.concatenate(weights)


@use_one_thread()
def fit_head(embeddings: Embeddings, bits: NDArray[np.uint8], weights: Values) -> TypeHead:
    """Train the layer on triplets, and the centres so that memberships fit the partial labels."""
    features = torch.tensor(embeddings[:, : COLOUR_COLUMNS.start])
    mean, std = features.mean(0), features.std(0) + 1e-3
    features, labels = (features - mean) / std, torch.tensor(bits)[:, None, None]
    generator = torch.Generator().manual_seed(0)
    weight = 0.05 * torch.randn(_DIMENSIONS, features.shape[1], generator=generator)
    bias, centers = torch.zeros(_DIMENSIONS), torch.eye(len(TYPE_CLASSES), _DIMENSIONS)
    optimizer = torch.optim.Adam([tensor.requires_grad_() for tensor in (weight, bias, centers)])
    sample_weights = torch.tensor(_balance_weights(bits, weights))
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / _STEPS)
        batch = torch.multinomial(sample_weights, _BATCH_SIZE, True, generator=generator)
        points = torch.nn.functional.normalize(features[batch] @ weight.T + bias)
        # The softmax of these logits is FCM's membership.
        logits = (points[:, None] - centers).square().sum(2).add(1e-6).log() / (1 - _FUZZINESS)
        loss = compute_partial_label_loss(logits[..., None, None], labels[batch]).mean()
        allowed = unpack_partial_labels(labels[batch], len(TYPE_CLASSES))[..., 0, 0]
        classes = logits.masked_fill(~allowed, -torch.inf).argmax(1)
        triplets = compute_triplet_loss(points[:_TRIPLET_BATCH_SIZE], classes[:_TRIPLET_BATCH_SIZE])
        optimizer.zero_grad()
        (loss + _TRIPLET_WEIGHT * triplets).backward()
        optimizer.step()
    weight = weight / std
    arrays = weight, bias - weight @ mean, centers, torch.tensor([_FUZZINESS])
    return TypeHead(*(tensor.detach().numpy() for tensor in arrays))


def _balance_weights(bits: NDArray[np.uint8], weights: Values) -> Values:
    """Raise the weights of rare lineages, and of rare labels within a lineage.

    The datasets are mostly of tumours, so an unweighted head calls doubtful nuclei epithelial.
    """
    lineages = bits.copy()
    for lineage in map(encode_types, _LINEAGES):
        lineages[(bits | lineage) == lineage] = lineage
    totals = np.bincount(lineages, weights)[lineages]
    balanced = weights * np.bincount(bits, weights)[bits] ** -_LABEL_BALANCE
    balanced *= totals / np.bincount(lineages, balanced)[lineages]
    return balanced * np.minimum((totals.max() / totals) ** _LINEAGE_BALANCE, _MAX_LINEAGE_GAIN)
