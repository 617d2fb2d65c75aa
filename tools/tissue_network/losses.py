"""The loss of the histology network, against labels and against its teacher."""

from collections.abc import Sequence

from crops import Crop
from examples import ANYTHING
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, interpolate

from napari_fuzzy_pathology.models.histology_io import OUTPUTS, TISSUES
from napari_fuzzy_pathology.models.histology_net import HistologyNet
from napari_fuzzy_pathology.tissue.context import LEAST_EPITHELIUM
from napari_fuzzy_pathology.training.losses import compute_partial_label_loss, unpack_partial_labels


def split_outputs(maps: Tensor) -> dict[str, Tensor]:
    return dict(zip(OUTPUTS, maps.float().split([*OUTPUTS.values()], dim=1), strict=True))


def average_where(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.expand_as(values).sum() + 1e-3)


def compute_tissue_loss(student: HistologyNet, batch: Sequence[Tensor]) -> Tensor:
    """Count a pixel as correct if it is given any of the tissues that it may be."""
    crops = Crop(*batch)
    predictions, size = split_outputs(student(crops.image)[0]), crops.allowed.shape[-1]
    tissue, types = (
        interpolate(predictions[n], size, mode="bilinear") for n in ("tissue", "cell_type")
    )
    allowed_counts = unpack_partial_labels(crops.allowed, len(TISSUES)).sum(1)
    tissue_weights = (crops.allowed != ANYTHING) / allowed_counts.sqrt()
    type_losses = cross_entropy(types, (crops.cell_types.long() - 1).clamp(min=0), reduction="none")

    probabilities = predictions["tissue"].softmax(1).detach()
    occupancy, epithelium = 1.02 - probabilities[:, -1], probabilities[:, :1]
    specimens = crops.specimen[:, None, None].expand_as(occupancy)
    specimen_losses = cross_entropy(
        predictions["specimen"], specimens, reduction="none", label_smoothing=0.01
    )
    # A crop's malignancy is the mean over its epithelium.
    malignancy = (epithelium * predictions["malignancy"]).mean((1, 2, 3))
    malignancy = malignancy / (epithelium.mean((1, 2, 3)) + LEAST_EPITHELIUM)
    malignancy_losses = binary_cross_entropy_with_logits(
        malignancy, 0.03 + 0.94 * crops.malignant, reduction="none"
    )
    texture_errors = (predictions["texture"] - crops.texture.nan_to_num()).square()
    return (
        average_where(compute_partial_label_loss(tissue, crops.allowed), tissue_weights)
        + 0.3 * average_where(type_losses, crops.cell_types > 0)
        + 0.5 * average_where(specimen_losses, occupancy)
        + 0.4 * average_where(malignancy_losses, crops.malignant >= 0)
        + 2 * average_where(texture_errors, crops.texture[:, :1].isfinite())
    )
