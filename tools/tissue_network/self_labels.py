"""Let the first stage's network mark the epithelium in images that have no such labels."""

import torch
from examples import PIXEL_SIZE, Example, encode_tissue
from losses import split_outputs
from torch.nn.functional import interpolate

from napari_fuzzy_pathology.models import histology_io
from napari_fuzzy_pathology.models.backbones.layout import HISTOLOGY
from napari_fuzzy_pathology.models.histology_net import HistologyNet

SOURCES = "breakhis", "ucsb", "unlabelled"
# It errs towards stroma in a new laboratory, so the uncertain range lies low.
LIKELY, UNLIKELY = 0.5, 0.05


@torch.no_grad()
def add_self_labels(example: Example, student: HistologyNet, device: str) -> Example:
    """Keep what it is sure of in the clean image, over two scales and a half turn."""
    if example.held_out or not example.source.startswith(SOURCES):
        return example
    image = torch.from_numpy(example.image).to(device).movedim(2, 0)[None].float()
    shape, views = example.allowed.shape, []
    for zoom, flipped in ((1, ()), (1.3, (2, 3))):
        step = histology_io.STRIDE * HISTOLOGY.pixel_size / PIXEL_SIZE / zoom
        size = [histology_io.STRIDE * max(1, round(side / step)) for side in shape]
        resized = interpolate(image.flip(flipped), size, mode="bilinear", antialias=True)
        probability = split_outputs(student.eval()(resized.movedim(1, 3))[0])["tissue"].softmax(1)[
            :, :1
        ]
        views.append(interpolate(probability.flip(flipped), shape, mode="bilinear")[0, 0])
    probability, allowed = torch.stack(views).mean(0).cpu().numpy(), example.allowed.copy()
    allowed[probability > LIKELY] = encode_tissue("epithelium")
    allowed[probability < UNLIKELY] &= 255 - encode_tissue("epithelium")
    return example._replace(allowed=allowed)
