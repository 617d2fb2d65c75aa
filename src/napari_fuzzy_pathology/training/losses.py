"""The loss of a nucleus network, against labels and against a teacher."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from ..models.nucleus_io import EMBEDDING_STRIDE, Output
from ..models.nucleus_unet import NucleusUNet
from .targets import Target

# In radii. An offset with this error is as likely to join the wrong nucleus as the correct one.
_CRITICAL_OFFSET_ERROR = 0.5
_TYPE_WEIGHT = 1.5
_TEACHER_FRACTION = 0.5


def compute_nucleus_loss(
    module: NucleusUNet, batch: Sequence[Tensor], teacher: NucleusUNet | None = None
) -> Tensor:
    """Return the loss of a batch of `sample_training_crop`."""
    inputs, targets, types = batch[0], batch[1].float(), batch[2]
    predictions, type_logits = _predict(module, inputs)
    type_losses = compute_partial_label_loss(type_logits, types)
    loss = _compute_pixel_loss(predictions, targets) + _compute_type_loss(type_losses, targets)
    if teacher is None:
        return loss
    with torch.no_grad():
        teacher_predictions, teacher_logits = _predict(teacher, inputs)
        soft_targets = _convert_to_targets(teacher_predictions, targets, inputs[..., 3] > 0)
    type_losses = functional.cross_entropy(type_logits, teacher_logits.softmax(1), reduction="none")
    soft_loss = _compute_pixel_loss(predictions, soft_targets)
    return loss.lerp(soft_loss + _compute_type_loss(type_losses, soft_targets), _TEACHER_FRACTION)


def unpack_partial_labels(bits: Tensor, class_count: int) -> Tensor:
    """Turn ``(n, h, w)`` bit masks into ``(n, class_count, h, w)`` booleans."""
    return (
        bits[:, None].int() >> torch.arange(class_count, device=bits.device)[:, None, None]
    ) & 1 > 0


def compute_partial_label_loss(logits: Tensor, bits: Tensor) -> Tensor:
    """Return each pixel's negative log probability of having any class that ``bits`` allows."""
    allowed = unpack_partial_labels(bits, logits.shape[1])
    # The floor bounds the gradient of a wrong label.
    return -(0.005 + 0.995 * (logits.softmax(1) * allowed).sum(1)).log()


def _predict(module: NucleusUNet, inputs: Tensor) -> tuple[Tensor, Tensor]:
    packed, embedding = module(inputs)
    predictions = functional.pixel_shuffle(packed.float().contiguous(), 2)
    return predictions, module.type_classifier(embedding).float()


def _compute_type_loss(pixel_losses: Tensor, targets: Tensor) -> Tensor:
    centres = slice(EMBEDDING_STRIDE // 2, None, EMBEDDING_STRIDE)
    return _TYPE_WEIGHT * (pixel_losses * targets[:, Target.SHAPE_WEIGHT, centres, centres]).mean()


def _compute_pixel_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    predicted, expected = predictions.unbind(1), targets.unbind(1)
    coverage, weight = expected[Target.COVERAGE], expected[Target.WEIGHT]
    shape_weight = expected[Target.SHAPE_WEIGHT]
    foreground = predicted[Output.FOREGROUND].sigmoid() * weight
    overlap = 2 * (foreground * coverage).sum() + 100
    dice = overlap / (foreground.sum() + (coverage * weight).sum() + 100)

    radius = expected[Target.SIZE].exp().clamp(min=0.5) / 2
    error_y = predicted[Output.OFFSET_Y] - expected[Target.OFFSET_Y]
    error_x = predicted[Output.OFFSET_X] - expected[Target.OFFSET_X]
    offset_error = torch.sqrt(error_y * error_y + error_x * error_x + 1e-3) / radius
    is_offset_correct = torch.sigmoid((_CRITICAL_OFFSET_ERROR - offset_error.detach()) * 8)
    size_error = (predicted[Output.SIZE] - expected[Target.SIZE]).abs()
    return (
        cross_entropy(predicted[Output.FOREGROUND], coverage, weight)
        + 0.3 * (1 - dice)
        + cross_entropy(predicted[Output.DEPTH], expected[Target.DEPTH], weight)
        + 2 * (offset_error * shape_weight).mean()
        + 0.3 * cross_entropy(predicted[Output.OFFSET_CONFIDENCE], is_offset_correct, shape_weight)
        + 0.6 * (size_error * weight * (coverage > 0.5)).mean()
    )


def _convert_to_targets(predictions: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    """Return a teacher's predictions as the channels of `Target`, also where labels are unknown."""
    coverage, size = predictions[:, Output.FOREGROUND].sigmoid(), predictions[:, Output.SIZE]
    shape_weight = (-size).exp().clamp(0.4, 2.5) * (size.abs() < 1.4) * (coverage > 0.4) * valid
    channels = {
        Target.COVERAGE: coverage,
        Target.OFFSET_Y: predictions[:, Output.OFFSET_Y],
        Target.OFFSET_X: predictions[:, Output.OFFSET_X],
        Target.DEPTH: predictions[:, Output.DEPTH].sigmoid(),
        Target.SIZE: size,
        Target.WEIGHT: targets[:, Target.WEIGHT].clamp(min=1) * valid,
        Target.SHAPE_WEIGHT: shape_weight,
    }
    return torch.stack([channels[target] for target in Target], dim=1)
