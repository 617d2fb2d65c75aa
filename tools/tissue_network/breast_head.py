"""Fit the breast head, and calibrate it on a laboratory that a twin of it has not seen."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from examples import PIXEL_SIZE, Example
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.clustering.triplet import fit_anchored
from napari_fuzzy_pathology.models.backbones import extractors
from napari_fuzzy_pathology.models.backbones.layout import HISTOLOGY
from napari_fuzzy_pathology.palette import UNCERTAIN_BAND
from napari_fuzzy_pathology.tissue.context import image_row
from napari_fuzzy_pathology.tissue.embedding import usual_scale
from napari_fuzzy_pathology.tissue.fitting import balanced_weights, class_centers
from napari_fuzzy_pathology.tissue.scaling import Scaling, unit_length

CONTEXT = 250.0
STAGES = {"malignancy": 1.0, "tissue": 0.1, "cell_type": 0.05, "texture": 0.5}
ANSWERED = 0.5
"""Of each class's images in the unseen laboratory. The next laboratory may lie further off."""
AS_THEY_ARE = np.array([[0, 1], [0, 1.0]])


def fit_breast_head(examples: list[Example], twin_network: Path) -> fp.Head:
    known = [each for each in examples if each.malignant is not None and not each.held_out]
    ucsb = [each for each in known if each.source.startswith("ucsb")]
    with patch.object(extractors, "HISTOLOGY_PATH", twin_network):
        twin = fit_uncalibrated_head([each for each in known if each.source.startswith("breakhis")])
        maps = [fp.heatmap(embed_example(each), twin, abstain=False) for each in ucsb]
    scores = [np.nanmean(each.membership[1]) for each in maps]
    return replace(
        fit_uncalibrated_head(known),
        calibration=fit_calibration(scores, [e.malignant for e in ucsb]),
    )


def embed_example(example: Example) -> fp.Tiles:
    return fp.embed_tiles(example.image, pixel_size=PIXEL_SIZE)


def fit_uncalibrated_head(examples: list[Example]) -> fp.Head:
    images = [embed_example(each) for each in examples]
    classes = np.array([each.malignant for each in examples], int)
    sample_weights = balanced_weights(classes, [each.name for each in examples])
    scaling = Scaling.by_stage(np.concatenate([each.features for each in images]), STAGES)
    rows = np.stack([image_row(each, scaling, diagnostic=True) for each in images])
    rows, rng = rows[:, :-1] / rows[:, -1:], np.random.default_rng(0)
    weight, bias = fit_anchored(
        rows, classes, sample_weights, dimensions=8, steps=100, batch=64, rate=0.01, rng=rng
    )
    centers, m = class_centers(unit_length(rows @ weight.T + bias), classes, sample_weights)
    return fp.Head(
        ("benign", "malignant"),
        usual_scale(HISTOLOGY),
        scaling,
        weight,
        bias,
        centers,
        m,
        None,
        {"recipe": "shipped"},
        HISTOLOGY.identity,
        ("H&E",),
        CONTEXT,
        AS_THEY_ARE,
    )


def fit_calibration(scores: list[float], malignant: list[bool]) -> np.ndarray:
    """Return Platt's curve, with its uncertain stretch drawn into the uncertain band."""
    model = LogisticRegression(class_weight="balanced").fit(logit(scores)[:, None], malignant)
    memberships = np.linspace(0.001, 0.999, 500)
    probabilities = expit(model.decision_function(logit(memberships)[:, None]))
    # No evidence, as where there is no epithelium, must stay uncertain.
    scores, malignant = np.array(scores), np.array(malignant)
    low = min(np.quantile(scores[~malignant], ANSWERED), 0.45)
    high = max(np.quantile(scores[malignant], 1 - ANSWERED), 0.55)
    is_uncertain = (low <= memberships) & (memberships <= high)
    compressed = np.interp(memberships, (low, high), np.add(UNCERTAIN_BAND, (0.001, -0.001)))
    return np.stack([memberships, np.where(is_uncertain, compressed, probabilities)])
