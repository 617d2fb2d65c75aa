"""Lay an embedding out on a plane."""

import warnings
from typing import Literal

import numpy as np

from ..models.backbones.layout import Features
from ..storage import writable_cache_folder
from .scaling import thinned

Projection = Literal["PCA", "UMAP"]

_UMAP_NEIGHBOURS = 15


def project(embedding: Features, method: Projection = "PCA") -> Features:
    """Return ``(n, 2)`` positions. Two dimensions stay as they are; too few points get PCA."""
    if embedding.shape[1] == 2 or not len(embedding):
        return embedding[:, :2]
    if method == "UMAP" and len(embedding) > _UMAP_NEIGHBOURS:
        from numba import config
        from sklearn.neighbors import KNeighborsRegressor

        # umap cannot be imported without a folder in which to cache its kernels.
        vars(config)["CACHE_DIR"] = vars(config)["CACHE_DIR"] or str(
            writable_cache_folder() / "umap"
        )
        with warnings.catch_warnings(action="ignore", category=ImportWarning):
            from umap.umap_ import UMAP  # It regrets that TensorFlow is missing.

        layout = UMAP(
            _UMAP_NEIGHBOURS, init="pca", random_state=0, n_jobs=1, compatibility_layout=True
        )
        laid_out = np.asarray(layout.fit_transform(sample := thinned(embedding)))
        if len(sample) == len(embedding):
            return laid_out
        # A slide has a million cells, so the rest lie among their nearest neighbours.
        return KNeighborsRegressor(3, weights="distance").fit(sample, laid_out).predict(embedding)
    centred = embedding - embedding.mean(axis=0)
    _, axes = np.linalg.eigh(centred.T @ centred)
    return np.asarray(centred @ axes[:, [-1, -2]])
