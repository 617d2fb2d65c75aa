"""What DINOv2 sees in each example. The network learns to see the same through any augmentation."""

import timm
import torch
from examples import Example
from torch import Tensor
from torch.nn.functional import interpolate

from napari_fuzzy_pathology.models.histology_io import OUTPUTS

_PATCH, _PIECE = 14, 280
_WIDTH = OUTPUTS["texture"]


@torch.no_grad()
def compute_teacher_maps(examples: list[Example], device: str) -> dict[int, Tensor]:
    """Return the ``(rows, columns, 768)`` features of each section, by its number."""
    name = "vit_small_patch14_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, dynamic_img_size=True)
    model.eval().to(device, torch.bfloat16)

    def extract_patches(example: Example) -> Tensor:
        height, width = example.allowed.shape
        down, across = (max(1, round(side / _PIECE)) for side in (height, width))
        rows, columns = round(height / down / _PATCH), round(width / across / _PATCH)
        image = torch.from_numpy(example.image).movedim(2, 0)[None] / 255
        tall, wide = rows * _PATCH, columns * _PATCH
        image = interpolate(image, (down * tall, across * wide), mode="bilinear")[0]
        pieces = image.unfold(1, tall, tall).unfold(2, wide, wide).movedim(0, 2).flatten(0, 1)
        pieces = ((pieces - 0.45) / 0.225).to(device, torch.bfloat16)
        stages = model.forward_intermediates(pieces, [7, 11], norm=True, intermediates_only=True)
        maps = torch.cat(stages, dim=1).unflatten(0, (down, across)).permute(0, 3, 1, 4, 2)
        return maps.reshape(down * rows, across * columns, -1).half().cpu()

    return {n: extract_patches(each) for n, each in enumerate(examples) if each.specimen == "H&E"}


def project_textures(maps: dict[int, Tensor], count: int) -> list[Tensor]:
    """Project the maps on their main axes. An example without a map gets NaN."""
    patches = (each.flatten(0, 1) for each in maps.values())
    sample = torch.cat([each[torch.randint(len(each), (40,))] for each in patches]).float()
    variances, axes = torch.linalg.eigh(sample.T.cov())
    # Half-way to equal variances, so that the weaker axes are learned too.
    spreads = variances[-_WIDTH:].flip(0) ** 0.25
    axes = axes[:, -_WIDTH:].flip(1) / spreads / spreads.square().mean().sqrt()
    mean, unknown = sample.mean(0), torch.full((1, 1, _WIDTH), torch.nan)
    return [(maps[n].float() - mean) @ axes if n in maps else unknown for n in range(count)]
