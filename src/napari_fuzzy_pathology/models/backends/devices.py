"""Choose where a network runs."""

import os
import sys
from pathlib import Path

from ...errors import InputError

WORKER_VARIABLE = "FUZZY_PATHOLOGY_WORKER"
"""Numbers the processes of one machine from 0, so that they spread over its GPUs."""

# What shows a GPU's driver: NVIDIA's, AMD's, and that of Linux within Windows.
_DRIVERS = {
    "linux": ("/dev", ("nvidiactl", "kfd", "dxg")),
    "win32": (os.path.expandvars("%SystemRoot%/System32"), ("nvcuda.dll", "amdhip64*.dll")),
}


def resolve_device(device: str) -> str:
    """Return a device that works here. "auto" is CUDA, then Apple's MPS, then the CPU."""
    if device == "cpu" or (device == "auto" and "torch" not in sys.modules and _has_no_driver()):
        return "cpu"  # Without importing torch, which takes seconds.
    import torch

    from . import gpu

    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    available = ["cuda", *gpus] if torch.cuda.is_available() else []
    available += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if device != "auto" and device not in available:
        raise InputError(
            f"The device {device!r} is not available here: choose auto or {' or '.join(available)}."
        )
    selected = available[0] if device == "auto" else device
    if selected == "cuda" and WORKER_VARIABLE in os.environ:
        selected = gpus[int(os.environ[WORKER_VARIABLE]) % len(gpus)]
    return selected if selected == "cpu" or gpu.is_usable(selected) else "cpu"


def _has_no_driver() -> bool:
    if sys.platform not in _DRIVERS:
        return False
    directory, names = _DRIVERS[sys.platform]
    return not any(any(Path(directory).glob(name)) for name in names)
