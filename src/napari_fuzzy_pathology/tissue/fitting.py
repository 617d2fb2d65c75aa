"""Fit a head to labelled images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import defaults
from ..clustering.cmeans import fcm
from ..clustering.initialization import Seed
from ..clustering.triplet import Classes, compute_class_means, fit_anchored, fit_published
from ..errors import InputError
from ..models.backbones.layout import RESNET50, Features, Identity
from .grid import TileScale
from .head import Head, Layer
from .scaling import Familiarity, Rows, Scaling, unit_length

SampleWeights = NDArray[np.float64]

# Few patients support few numbers. More features fit them better and others worse.
_FEATURES_KEPT = 32
FAMILIAR_SHARE = 0.96


def fit_head(
    images: Sequence[Rows],
    labels: ArrayLike,
    patients: ArrayLike,
    tile_scale: TileScale,
    *,
    backbone: Identity = RESNET50.identity,
    preset: defaults.Preset = defaults.PRESET,
    dimensions: int = defaults.DIMENSIONS,
    rng: Seed = defaults.SEED,
) -> Head:
    """Fit a triplet head, and FCM centres in its embedding.

    Parameters
    ----------
    images : list of (tiles, width) arrays
        The features of each image's tiles. An image counts once, as their mean.
    labels, patients : one per image
        Classes are named after the labels, in sorted order.
    tile_scale : TileScale
        Of the tiles, to be recorded in the head.
    backbone : Identity
        Which gave the features.
    preset : "default" or "published"
        "published" is the embedding paper's: the last stage's features as they are, and RMSprop
        from a random start. The default weighs patients equally and keeps few texture features.
    dimensions : int
        Of the embedding, 2 or more.
    rng : int or numpy.random.Generator
    """
    names, classes = np.unique(np.asarray(labels, str), return_inverse=True)
    if len(names) < 2:
        raise InputError(f"Training needs two classes or more, but all images are {names[0]!s}.")
    if preset not in ("default", "published") or dimensions < 2:
        raise InputError("The preset must be 'default' or 'published', with 2 or more dimensions.")
    generator, tiles = np.random.default_rng(rng), np.concatenate(images)
    sample_weights = balanced_weights(classes, patients)

    if preset == "published":
        scaling = Scaling.none(tiles, ("layer4" if backbone == RESNET50.identity else "all",))
        rows = np.stack([scaling.rows(image).mean(axis=0) for image in images])
        # The paper's learning rate is meant for features at their own length.
        length = float(np.linalg.norm(scaling.scores(tiles), axis=1).mean())
        weight, bias = fit_published(rows * length, classes, dimensions=dimensions, rng=generator)
        weight = weight * length
    else:
        scaling = Scaling.of_appearance(tiles, backbone)
        rows = np.stack([scaling.rows(image).mean(axis=0) for image in images])
        stretch = _telling_features(
            rows - (sample_weights @ rows).astype(np.float32), classes, sample_weights
        )
        kept = np.flatnonzero(stretch)
        narrow, bias = fit_anchored(
            rows[:, kept] * stretch[kept],
            classes,
            sample_weights,
            dimensions=dimensions,
            steps=100,
            batch=64,
            rate=0.01,
            rng=generator,
        )
        weight = np.zeros((dimensions, len(stretch)), np.float32)
        weight[:, kept] = narrow * stretch[kept]

    embedding = unit_length(rows @ weight.T + bias)
    centers, m = class_centers(embedding, classes, sample_weights, push_apart=preset == "default")
    familiarity = Familiarity.fit(tiles, backbone, FAMILIAR_SHARE)
    notes = {"recipe": preset}
    return Head(
        tuple(names.tolist()),
        tile_scale,
        scaling,
        weight,
        bias,
        centers,
        m,
        familiarity,
        notes,
        backbone,
    )


def fit_few(
    rows: Features, classes: Classes, sample_weights: SampleWeights, rng: np.random.Generator
) -> Layer:
    """Fit to a user's few examples, quickly enough to follow each click."""
    extra_classes = int(classes.max())
    weight, bias = fit_anchored(
        rows,
        classes,
        sample_weights,
        dimensions=max(8, extra_classes + 2),
        steps=min(30 * extra_classes, 150),
        batch=32,
        rate=min(0.04 * extra_classes, 0.12),
        rng=rng,
    )
    return (
        weight,
        bias,
        *class_centers(unit_length(rows @ weight.T + bias), classes, sample_weights),
    )


def balanced_weights(classes: Classes, groups: ArrayLike) -> SampleWeights:
    """Return weights that are equal for each class, and within a class for each group."""
    numbers = np.unique(groups, return_inverse=True)[1]
    _, cell, sizes = np.unique(
        classes * len(classes) + numbers, return_inverse=True, return_counts=True
    )
    sample_weights = 1 / sizes[cell]
    sample_weights /= np.bincount(classes, sample_weights)[classes]
    return np.asarray(sample_weights / sample_weights.sum())


def class_centers(
    embedding: Features, classes: Classes, sample_weights: SampleWeights, *, push_apart: bool = True
) -> tuple[NDArray[np.float64], float]:
    """Return FCM's centres, one per class, and the fuzziness that suits so many classes."""
    start = compute_class_means(embedding, classes, sample_weights)
    m = 1 + 1 / float(np.log2(len(start)))  # With many classes, m = 2 leaves all memberships low.
    centers = fcm(
        embedding, len(start), m=m, init=start, weights=sample_weights, max_iter=30
    ).centers
    # A membership falls again beyond its centre, where clear-cut tiles may well lie. Nothing lies
    # beyond a centre that is pushed out onto the embedding's sphere.
    return (
        unit_length(centers - centers.mean(axis=0)).astype(np.float64) if push_apart else centers
    ), m


def _telling_features(rows: Features, classes: Classes, sample_weights: SampleWeights) -> Features:
    """Return a factor per feature: 0 for all but those that best tell the classes apart."""
    between = np.sqrt(np.square(compute_class_means(rows, classes, sample_weights)).mean(axis=0))
    merit = between / np.sqrt(sample_weights @ np.square(rows) + 0.05 / rows.shape[1])
    kept = _FEATURES_KEPT * int(classes.max())
    above_the_rest = np.maximum(merit - np.sort(merit)[-min(kept + 1, len(merit))], 0)
    if not above_the_rest.any():
        raise InputError(
            "The classes hold the same images, so there is nothing to learn from them."
        )
    return np.sqrt(above_the_rest / (between + 1e-9)).astype(np.float32)
