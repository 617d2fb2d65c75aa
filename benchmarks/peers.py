"""How others do the same work. Each function prepares a call, and returns it to be timed."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import skfuzzy
import torch
import torchvision
from common import Work, seconds
from llvmlite.binding import get_host_cpu_features
from safetensors.torch import load_file
from scipy import ndimage
from skimage import color, feature, filters, measure, morphology, segmentation
from sklearn import cluster, metrics

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backbones.hub import find_weights
from napari_fuzzy_pathology.models.backbones.layout import IMAGENET_MEAN, IMAGENET_STD

_MEASURES = (
    *("centroid", "area", "perimeter", "axis_major_length", "axis_minor_length"),
    *("eccentricity", "solidity", "intensity_mean", "intensity_std"),
)


def scikit_fuzzy(samples: np.ndarray, start: np.ndarray, m: float, updates: int) -> Work:
    first = fp.fcm(samples, len(start), m=m, init=start, max_iter=0).membership.T.astype(float)
    columns = samples.T.astype(float)
    return lambda: skfuzzy.cmeans(columns, len(start), m, 0, updates, init=first)[1].T


def fuzzy_c_means(samples: np.ndarray, n_clusters: int, m: float, updates: int) -> Work:
    """Return a run from its own random start, as it takes no other. It may stop a little early."""
    from fcmeans import FCM

    return partial(
        FCM(n_clusters=n_clusters, m=m, max_iter=updates, error=1e-9, random_state=0).fit, samples
    )


def k_means(image: np.ndarray) -> Work:
    return partial(cluster.KMeans(3, random_state=0).fit, image.reshape(-1, 3).astype(np.float32))


def two_indices(samples: np.ndarray, labels: np.ndarray) -> Work:
    scores = metrics.davies_bouldin_score, metrics.calinski_harabasz_score
    return lambda: [score(samples, labels) for score in scores]


def watershed(images: list[np.ndarray], diameter: int) -> Work:
    """Return the usual scikit-image pipeline, which smooths, fills holes and drops specks."""

    def table(image: np.ndarray) -> pd.DataFrame:
        stain = color.rgb2hed(image)[..., 0]
        smooth = filters.gaussian(stain, diameter / 12)
        mask = ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))
        mask = morphology.remove_small_objects(mask, max_size=diameter**2 // 8)
        distance = ndimage.distance_transform_edt(mask)
        peaks = feature.peak_local_max(distance, min_distance=diameter // 2, labels=mask)
        markers = np.zeros(mask.shape, np.int32)
        markers[*peaks.T] = np.arange(1, len(peaks) + 1)
        labels = segmentation.watershed(-distance, markers, mask=mask)
        return pd.DataFrame(measure.regionprops_table(labels, stain, _MEASURES))

    return lambda: list(map(table, images))


def instanseg_network(images: list[np.ndarray], device: str) -> Work:
    """Return InstanSeg's network alone, on images of 0.25 µm that are already at its 0.5 µm.

    It has the sizes of InstanSeg's training script, and random weights, which take the same time.
    """
    from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet

    network = InstanSeg_UNet(3, [[2, 2, 1]]).eval().to(device)
    batches = [torch.rand(1, 3, *(-(-n // 16) * 8 for n in image.shape[:2])) for image in images]
    return torch.inference_mode()(lambda: [network(batch.to(device)).cpu() for batch in batches])


def torchvision_loop(tiles: np.ndarray, device: str, batches: tuple[int, ...]) -> Work:
    """Return the loop at whichever of these batch sizes is fastest."""
    model = _plain_model().to(device)

    mean, std = (
        torch.tensor(v, device=device)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD)
    )

    @torch.inference_mode()
    def loop(batch: int) -> np.ndarray:
        parts = (part.to(device).movedim(3, 1) for part in torch.from_numpy(tiles).split(batch))
        return torch.cat([model((part - mean) / std).cpu() for part in parts]).numpy()

    loop(batches[0])
    return min((partial(loop, batch) for batch in batches), key=seconds)


def onnx_runtime(tiles: np.ndarray, calibration: np.ndarray | None) -> Work:
    """Return ResNet50 in float32 or, given tiles to calibrate on, from ONNX Runtime's quantiser."""
    import onnxruntime  # After our package, which turns its telemetry off.
    from onnxruntime import quantization

    def batches(of: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        return ({"x": _normalised(batch)} for batch in np.split(of, len(of) // 4))

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path, example = Path(folder, "model.onnx"), (torch.zeros(4, 3, *tiles.shape[1:3]),)
        torch.onnx.export(_plain_model(), example, path, input_names=["x"], dynamo=False)
        if calibration is not None:
            quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
            reader = SimpleNamespace(get_next=partial(next, batches(calibration), None))
            reduced = not get_host_cpu_features().get("avx512vnni")  # As its manual advises.
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                path, path, reader, per_channel=True, reduce_range=reduced, activation_type=unsigned
            )
        session = onnxruntime.InferenceSession(path)
    return lambda: np.vstack([session.run(None, batch)[0] for batch in batches(tiles)])


def _plain_model() -> torch.nn.Module:
    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(find_weights()))
    model.fc = torch.nn.Identity()
    return model


def _normalised(tiles: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis((tiles - IMAGENET_MEAN) / IMAGENET_STD, 3, 1))
