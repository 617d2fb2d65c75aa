"""Get the embeddings of any nuclei: those retained from detection, or computed for new outlines."""

import numpy as np

from .. import defaults
from ..image.blocks import run_blocks
from ..image.image import Image
from ..models.nucleus_inference import get_backend, predict
from ..models.nucleus_network import NucleusNetwork
from ..progress import Progress, silent
from .cell_types import TYPE_COLUMNS, compute_class_memberships, compute_type_columns
from .embeddings import EmbeddingMap, Embeddings
from .groups import Group, group_rows, renumber_labels
from .resampling import compute_resampling_factor, resample_image
from .result import Nuclei
from .runs import find_runs

_TILE_STEPS, _MAX_TILE_SIZE = 12, 2048


def get_embeddings(
    nuclei: Nuclei, image: Image, network: NucleusNetwork, device: str, progress: Progress
) -> Embeddings:
    """Return a row for each nucleus. The network runs only around those that have none."""
    table, model, stored = nuclei.table, nuclei.model, nuclei.embeddings
    if stored and stored.network_digest == network.digest:
        embeddings = stored.lookup(table)
    else:
        width = 2 * network.architecture.embedding_width + 3
        embeddings = np.full((len(table), width), np.nan, np.float32)
    missing = np.flatnonzero(np.isnan(embeddings[:, 0]))
    factor = compute_resampling_factor(model.diameter)

    def embed_group(group: Group) -> Embeddings:
        plane = image.planes[group.plane]
        window = (group.window.grown(model.reach) & plane.whole).align_origin(factor)
        stain = plane if nuclei.channel is None else plane.channel(nuclei.channel)
        resampled = resample_image(stain.read(window), factor)
        (prediction,) = predict([resampled], get_backend(network, device), scale_known=True)
        assert prediction.embedding is not None
        requested = table["label"].to_numpy()[missing[group.rows]]
        labels, count, numbers = renumber_labels(nuclei.labels_in(group.plane, window), requested)
        embedding_map = EmbeddingMap(prediction.embedding, resampled, factor)
        return embedding_map.pool(find_runs(labels), count)[numbers - 1]

    if len(missing):
        groups = group_rows(table.iloc[missing], min(_TILE_STEPS * model.step, _MAX_TILE_SIZE))
        results = run_blocks(embed_group, groups, "Describing nuclei", progress)
        for group, rows in zip(groups, results, strict=True):
            embeddings[missing[group.rows]] = rows
    return embeddings


def restore_cell_types(
    original: Nuclei, corrected: Nuclei, image: Image, progress: Progress = silent
) -> Nuclei:
    """Give ``corrected`` cell types if ``original`` has them."""
    if TYPE_COLUMNS[0] not in original.table:
        return corrected
    network = corrected.model.embedding_network
    assert network.calibration.type_head
    embeddings = get_embeddings(corrected, image, network, defaults.DEVICE, progress)
    memberships = compute_class_memberships(embeddings, network.calibration.type_head)
    return corrected.with_table(corrected.table.assign(**compute_type_columns(memberships)))
