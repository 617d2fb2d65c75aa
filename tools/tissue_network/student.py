"""The histology network with batch norms, as it is trained, and without them, as it ships."""

import copy

import numpy as np
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from napari_fuzzy_pathology.models.backbones.hub import find_timm_weights
from napari_fuzzy_pathology.models.blocks import Convolution, get_weights
from napari_fuzzy_pathology.models.histology_net import HistologyNet

RESNET18_BLOCKS = {
    "detail": "layer1.0",
    "down1": "layer2.0",
    "fine": "layer2.1",
    "down2": "layer3.0",
    "coarse": "layer3.1",
}
RESNET18_LAYERS = {"stem": ("conv1", "bn1")} | {
    f"{block}.{layer}": (f"{source}.{convolution}", f"{source}.{norm}")
    for block, source in RESNET18_BLOCKS.items()
    for layer, convolution, norm in (
        ("first", "conv1", "bn1"),
        ("second", "conv2", "bn2"),
        ("skip", "downsample.0", "downsample.1"),
    )
}


def create_student() -> HistologyNet:
    """Return the network with batch norms, initialized from ImageNet's ResNet18."""
    student, state = HistologyNet(), load_file(find_timm_weights("timm/resnet18.a1_in1k"))
    for name, layer in list(student.named_modules()):
        if not isinstance(layer, Convolution) or name == "head":
            continue
        layer.bias, layer.norm = None, nn.BatchNorm2d(layer.out_channels)
        if name in RESNET18_LAYERS:
            convolution, norm = RESNET18_LAYERS[name]
            layer.weight.data.copy_(state[f"{convolution}.weight"])
            layer.norm.load_state_dict({n: state[f"{norm}.{n}"] for n in layer.norm.state_dict()})
        elif name.endswith("second"):
            nn.init.zeros_(layer.norm.weight)
    return student


def fold_batch_norms(student: HistologyNet) -> dict[str, np.ndarray]:
    """Return the weights of a plain `HistologyNet`, in half precision."""
    folded = copy.deepcopy(student).eval()
    for name, layer in list(folded.named_modules()):
        if isinstance(layer, Convolution) and isinstance(layer.norm, nn.BatchNorm2d):
            fused = fuse_conv_bn_eval(layer, layer.norm)
            fused.norm = nn.Identity()
            folded.set_submodule(name, fused)
    return {name: values.astype(np.float16) for name, values in get_weights(folded).items()}
