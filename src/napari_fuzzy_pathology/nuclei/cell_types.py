"""Turn embeddings into cell types, by a triplet layer and fuzzy c-means."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..clustering.cmeans import compute_memberships
from ..models.nucleus_io import TYPE_CLASSES
from ..models.nucleus_network import NucleusNetwork, TypeHead
from .arrays import Plane, Rows
from .embeddings import COLOUR_COLUMNS, Embeddings
from .measurements import append_columns

CELL_TYPES = TYPE_CLASSES[1:-1]
"""Neoplastic and normal epithelium have a centre each, and are both reported as epithelial."""
TYPE_COLUMNS = "cell_type", "cell_type_membership"


def project_embeddings(embeddings: Embeddings, weight: Plane, bias: Plane) -> Embeddings:
    """Apply a triplet layer, whose outputs have unit length."""
    # Not by `@`: BLAS's threads would keep spinning on the cores that the network needs.
    points = np.einsum("nf,df->nd", embeddings[:, : COLOUR_COLUMNS.start], weight) + bias
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True))


def compute_class_memberships(embeddings: Embeddings, head: TypeHead) -> Plane:
    """Return each nucleus's membership of each of `TYPE_CLASSES`."""
    if not len(embeddings):
        return np.zeros((0, len(TYPE_CLASSES)), np.float32)
    points = project_embeddings(embeddings, head.weight, head.bias)
    return compute_memberships(points, head.centers, m=float(head.m[0]))


def compute_section_votes(class_memberships: Plane) -> Plane:
    """Return from 1 to −1 for each nucleus. An image is a section if their sum is positive."""
    return 1 - 2 * class_memberships[:, -1]


def compute_type_columns(class_memberships: Plane) -> dict[str, NDArray[Any]]:
    """Return `TYPE_COLUMNS`, for nuclei that are known to lie in a section."""
    typed = class_memberships[:, 1:-1].astype(np.float64) + 1e-12
    typed[:, 0] += class_memberships[:, 0]
    columns = np.array(CELL_TYPES)[typed.argmax(axis=1)], typed.max(axis=1) / typed.sum(axis=1)
    return dict(zip(TYPE_COLUMNS, columns, strict=True))


def add_cell_types(
    rows: Rows, embeddings: Embeddings, network: NucleusNetwork
) -> tuple[Rows, float]:
    """Return ``rows`` with `TYPE_COLUMNS`, and the sum of their `compute_section_votes`."""
    assert network.calibration.type_head
    class_memberships = compute_class_memberships(embeddings, network.calibration.type_head)
    votes = float(compute_section_votes(class_memberships).sum())
    return append_columns(rows, compute_type_columns(class_memberships)), votes
