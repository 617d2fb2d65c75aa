"""Find a backbone's weights, on this machine or on the Hugging Face hub."""

import hashlib
import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ...downloads import storage_failure
from ...errors import InputError
from ...progress import Progress, silent
from ...storage import PathLike
from ..registry import REGISTRY
from .layout import RESNET50

WEIGHTS_VARIABLE = "FUZZY_PATHOLOGY_WEIGHTS"
TIMM_WEIGHTS = "model.safetensors", "pytorch_model.bin"

_REPOSITORY, _FILE = str(REGISTRY["resnet50"].weights), "model.safetensors"
_ADDRESS = f"https://huggingface.co/{_REPOSITORY}/resolve/main/{_FILE}"
_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(?:(\w[\w.-]*)/(\w[\w.-]*)|(\w+\.\w+))")


def find_weights(path: PathLike | None = None, progress: Progress = silent) -> Path:
    """Return ResNet50's file: ``path``, else the one that the environment names, else the hub's."""
    if selected := path or os.environ.get(WEIGHTS_VARIABLE):
        if not Path(selected).is_file():
            raise InputError(f"There is no weights file at {selected}: save {_ADDRESS} there.")
        return _verify_resnet50(Path(selected))
    advice = (
        "The ResNet50 weights could not be downloaded: connect to the internet once, or copy "
        f"{_ADDRESS} to this machine and give it as the weights file or in {WEIGHTS_VARIABLE}."
    )
    return _verify_resnet50(_download_from_hub(_REPOSITORY, (_FILE,), advice, progress))


def find_timm_weights(name: str, progress: Progress = silent) -> Path:
    """Return the weights file of a timm model. Its ``config.json`` lies beside it."""
    if Path(name).is_dir():
        files = [path for file in TIMM_WEIGHTS if (path := Path(name, file)).is_file()]
        if not (files and Path(name, "config.json").is_file()):
            raise InputError(
                f"{name} is not a timm model: it needs config.json and {' or '.join(TIMM_WEIGHTS)}."
            )
        return files[0].absolute()
    if not (parts := _HUB_NAME.fullmatch(name)):
        raise InputError(
            f"There is no backbone called {name!r}: give 'histology', 'resnet50', a timm model's "
            "name on the hub, such as 'timm/resnet18.a1_in1k', or its folder."
        )
    repository = f"{parts[1] or 'timm'}/{parts[2] or parts[3]}"
    advice = (
        f"There is no folder {name}, and {repository} could not be downloaded: check the name and "
        "the connection. A gated model needs its terms accepted and `hf auth login`."
    )
    _download_from_hub(repository, ("config.json",), advice, progress)
    return _download_from_hub(repository, TIMM_WEIGHTS, advice, progress)


def _verify_resnet50(path: Path) -> Path:
    try:
        with safe_open(path, "numpy") as file:
            last = file.get_tensor("layer4.2.conv3.weight").astype(np.float16)
        if hashlib.sha256(last.tobytes()).hexdigest().startswith(RESNET50.identity.digest):
            return path
    except SafetensorError, TypeError:
        pass
    raise InputError(
        f"{path} does not hold the ImageNet ResNet50 weights that heads are trained on: "
        f"replace it with {_ADDRESS}."
    )


def _download_from_hub(
    repository: str, files: tuple[str, ...], advice: str, progress: Progress
) -> Path:
    """Return the first of these files that the repository has, fetched once."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from tqdm import tqdm

    class Reporter(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            progress(step, min(self.n / self.total, 1) if self.total else 0)

    for file in files:
        if isinstance(cached := try_to_load_from_cache(repository, file), str):
            return Path(cached)
    step, failure = f"Downloading {repository} (once)", None
    for file in files:
        progress(step, 0)
        try:
            return Path(hf_hub_download(repository, file, tqdm_class=Reporter))
        except Exception as error:  # Each of the hub's transports has errors of its own.
            if cause := storage_failure(error):
                raise InputError(
                    f"{repository} could not be saved in {constants.HF_HUB_CACHE}, because "
                    f"{cause}: change that, or name another folder in HF_HUB_CACHE."
                ) from error
            failure = error
    progress(step, 0)  # If the user cancelled, that is the news.
    raise InputError(advice) from failure
