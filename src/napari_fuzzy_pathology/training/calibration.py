"""Fit a trained network's confidence in a nucleus and in a scale, and its cell-type head."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
from sklearn.linear_model import LogisticRegression

from ..errors import InputError
from ..models.backends.base import Backend
from ..models.nucleus_network import Calibration, NucleusNetwork
from ..nuclei.arrays import Plane, Values
from ..nuclei.detection import find_instances
from ..nuclei.rasterization import rasterize_instances
from ..nuclei.resampling import compute_resampling_factor
from ..nuclei.scale import estimate_diameter, join_features
from ..nuclei.scale_candidates import list_candidates
from ..nuclei.scores import matches
from ..threads import core_count, stream_on_cores
from .augmentation.random_fields import sample_log_uniform
from .examples import UNKNOWN, Example, Source
from .nucleus_crops import augment_crop, crop_example
from .type_head import fit_type_head

Cases = Iterator[tuple[Values, bool, float]]
"""Each has its features, its correct answer, and its weight."""

# Each image counts several times, as a slightly wrong diameter would show it.
_DIAMETER_ERRORS = 0.8, 1, 1.25
_MAX_TUNING_IMAGES, _MAX_DIAMETER_IMAGES = 120, 20
# In octaves: an error of scale that costs nothing, and one beyond which all is lost anyway.
_MIN_SCALE_ERROR, _MAX_SCALE_ERROR = 0.3, 1.8


def calibrate_model(
    backend: Backend,
    tuning: Sequence[Sequence[Example]],
    sources: Sequence[Source],
    image_count: int,
) -> Calibration:
    """Fit a network's `Calibration`.

    Memberships are fitted on the ``tuning`` datasets, which it was not trained on. The scale and
    the types need more variety, and are fitted on ``image_count`` augmented crops of ``sources``.
    """
    # The tuning datasets have almost no artifacts, red cells or empty background.
    datasets = [*tuning, _sample_augmented_examples(sources[-1], image_count // 6)]
    scale_cases = stream_on_cores(
        lambda seed: [*_iterate_scale_cases(sources, seed, backend)],
        range(image_count),
        core_count(),
    )
    return Calibration(
        _fit_regression(_iterate_nucleus_cases(datasets, backend)),
        _fit_regression(chain.from_iterable(scale_cases)),
        fit_type_head(backend, sources, image_count),
    )


def fit_diameter_factor(network: NucleusNetwork, tuning: Sequence[Sequence[Example]]) -> float:
    """Return the median over datasets of the true diameter over the estimated one."""
    ratios = [
        [
            example.diameter / estimate_diameter([example.image], network, "cpu")
            for example in dataset[:_MAX_DIAMETER_IMAGES]
            if example.diameters.any()
        ]
        for dataset in tuning
    ]
    return float(np.median([np.median(values) for values in ratios if values] or 1))


def _sample_augmented_examples(source: Source, count: int) -> list[Example]:
    rng, examples = np.random.default_rng(0), []
    for example in (source.sample_example(rng) for _ in range(count)):
        crop = augment_crop(crop_example(example, 1, 256, rng), example.diameter, rng)
        examples.append(
            Example(crop.image, crop.labels, crop.stain, default_diameter=example.diameter)
        )
    return examples


def _fit_regression(cases: Cases) -> Plane:
    rows = [*cases]
    if len({answer for _, answer, weight in rows if weight}) < 2:
        raise InputError(
            "There are too few nuclei to calibrate on: train for longer, "
            "and give a dataset with eight or more patients."
        )
    features, answers, weights = map(np.array, zip(*rows, strict=True))
    regression = LogisticRegression(alpha=0.1, fit_intercept=False, max_iter=5000)
    return regression.fit(features, answers, weights / weights.mean()).coef_[0]


def _iterate_nucleus_cases(datasets: Sequence[Sequence[Example]], backend: Backend) -> Cases:
    """Yield each detection. A dataset counts by the square root of its size, so that all matter."""
    for dataset in datasets:
        examples = dataset[:: -(-len(dataset) // _MAX_TUNING_IMAGES) or 1]
        weight = (1 + sum(np.count_nonzero(example.diameters) for example in examples)) ** -0.5
        for example in examples:
            for error in _DIAMETER_ERRORS:
                factor, truth = compute_resampling_factor(error * example.diameter), example.labels
                instances = find_instances(example.image, factor, backend)
                confidences = np.ones(len(instances.areas))
                labels = rasterize_instances(instances, confidences, factor, truth.shape)[0]
                correct = matches(labels, truth.clip(0))
                for label in np.setdiff1d(labels, np.append(labels[truth == UNKNOWN], 0)):
                    yield instances.confidence_features[label], label in correct, weight


def _iterate_scale_cases(sources: Sequence[Source], seed: int, backend: Backend) -> Cases:
    """Yield each step to a coarser candidate, weighted by how much nearer the truth it comes."""
    # Every source counts equally, except that the last, synthetic one counts as four.
    rng = np.random.default_rng(seed)
    example = sources[min(int(rng.integers(len(sources) + 3)), len(sources) - 1)].sample_example(
        rng
    )
    zoom = min(sample_log_uniform(rng, 5, 180) / example.diameter, 5) if rng.random() < 0.6 else 1
    crop = crop_example(example, zoom, round(sample_log_uniform(rng, 250, 900)), rng)
    crop = augment_crop(crop, zoom * example.diameter, rng)
    if not (crop.labels > 0).any():
        return
    diameters = crop.diameters[np.unique(crop.labels[crop.labels > 0])]
    candidates = list_candidates([crop.image], backend)
    errors = np.abs(np.log2([each.diameter / np.median(diameters) for each in candidates]))
    # A crowded image has more to lose.
    errors = errors.clip(_MIN_SCALE_ERROR, _MAX_SCALE_ERROR) * len(diameters) ** 0.25
    for step, (finer, coarser) in enumerate(pairwise(candidates)):
        gain = errors[step] - errors[step + 1 :].min()
        yield join_features(finer, coarser), gain > 0, abs(gain)
        if gain < 0:
            break
