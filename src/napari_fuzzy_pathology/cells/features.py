"""Describe each nucleus by its shape, its stains, its neighbours and the network's embedding."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..image.image import Image
from ..image.units import PixelSize
from ..models.backbones.layout import Features
from ..models.nucleus_network import NucleusNetwork
from ..nuclei.cell_types import compute_class_memberships, compute_section_votes
from ..nuclei.deconvolution import STAINS
from ..nuclei.embeddings import COLOUR_COLUMNS, Embeddings
from ..nuclei.reembedding import get_embeddings
from ..nuclei.result import Nuclei, planes_of
from ..progress import Progress, part_of
from .backbone_features import sample_backbone_features
from .classifier import ANY_SECTION
from .stains import RING_MICROMETRES, stain_table

_NEIGHBOUR_COUNT = 8
# Eosin absorbs green. Below this excess there is none, and above it there clearly is.
_EOSIN_LIMITS = 0.06, 0.2


class Description(NamedTuple):
    """A row for each nucleus. A name is its group, a colon and what it is."""

    names: tuple[str, ...]
    rows: Features
    specimen: str


def describe_nuclei(
    nuclei: Nuclei,
    image: Image,
    size: PixelSize,
    network: NucleusNetwork | None,
    device: str,
    progress: Progress,
) -> Description:
    """Return the features of all nuclei, for pixels that are ``size`` micrometres.

    Without a ``network``, the histology backbone takes the place of the embedding.
    """
    table, unit = nuclei.table, nuclei.unit
    scale = 1 if nuclei.pixel_size else size[1]
    measurements: dict[str, Any] = {
        "size:area": np.log(table[f"area_{unit}2"] * scale**2),
        "size:length": np.log(table[f"major_axis_{unit}"] * scale + 1),
        "size:width": np.log(table[f"minor_axis_{unit}"] * scale + 1),
        "shape:roundness": np.sqrt(1 - table["eccentricity"] ** 2),
        "shape:circularity": table["circularity"],
        "shape:solidity": table["solidity"],
        "density:mean": table["stain_mean_od"],
        "density:spread": table["stain_std_od"],
    }
    # The network sees only the nuclear channel, so the others must be read.
    if network is None or nuclei.channel or image.modality == "fluorescence":
        stains = stain_table(
            nuclei, image, None, RING_MICROMETRES / scale, part_of(progress, 0, 0.4)
        )
    else:
        stains = table.filter([f"{stain}_mean_od" for stain in STAINS])
    if image.modality == "fluorescence":
        stains = (stains.clip(lower=0) + image.telling_plane.exposure.span / 100).apply(np.log)
    for name in stains.columns:
        measurements[f"{'ring' if name.startswith('cytoplasm_') else 'stain'}:{name}"] = stains[
            name
        ]
    columns = pd.DataFrame(measurements).fillna(0)
    columns = columns.assign(**_measure_neighbourhood(table, columns, size))
    if network is None:
        groups, specimen = sample_backbone_features(
            table, image, size, device, part_of(progress, 0.4, 1)
        )
    else:
        embeddings = get_embeddings(nuclei, image, network, device, part_of(progress, 0.4, 1))
        groups, specimen = _split_embeddings(embeddings, image, network)
    names = [f"{group}:{index}" for group, rows in groups.items() for index in range(rows.shape[1])]
    rows = np.hstack([columns.to_numpy(), *groups.values()], dtype=np.float32)
    return Description((*columns, *names), rows, specimen)


def _split_embeddings(
    embeddings: Embeddings, image: Image, network: NucleusNetwork
) -> tuple[dict[str, Features], str]:
    """Return the groups of features in ``embeddings``, and the kind of specimen."""
    embedding, context = np.split(embeddings[:, : COLOUR_COLUMNS.start], 2, axis=1)
    groups = {"embedding": embedding, "context": context}
    if image.modality == "fluorescence":
        return groups, "fluorescence"
    assert network.calibration.type_head
    memberships = compute_class_memberships(embeddings, network.calibration.type_head)
    groups |= {"cell_type": memberships[:, :-1], "surround": embeddings[:, COLOUR_COLUMNS]}
    if compute_section_votes(memberships).sum() <= 0:
        return groups, "smear"
    red, green, blue = groups["surround"].T
    green_excess = np.median((green - (red + blue) / 2) / ((red + green + blue) / 3 + 0.05))
    return groups, ("immunostain", ANY_SECTION, "H&E")[np.digitize(green_excess, _EOSIN_LIMITS)]


def _measure_neighbourhood(
    table: pd.DataFrame, columns: pd.DataFrame, size: PixelSize
) -> dict[str, Any]:
    from scipy.spatial import KDTree

    points = np.column_stack([table[["y", "x"]].to_numpy() * size, 1e9 * planes_of(table)])
    tree = KDTree(points, balanced_tree=False)
    distances, near = tree.query(points, _NEIGHBOUR_COUNT + 1, distance_upper_bound=100, workers=-1)
    near = np.where(np.isfinite(distances), near, np.arange(len(points))[:, None])
    crowding = np.log(np.minimum(distances[:, [2, -1]], 100) + 1).T
    means = {
        f"neighbours:{name}": columns[name].to_numpy()[near].mean(axis=1)
        for name in ("size:area", "shape:roundness", "density:mean")
    }
    return means | {"neighbours:near": crowding[0], "neighbours:far": crowding[1]}
