"""Process-wide settings that PyTorch needs beside a viewer and other threads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def block_triton_in_viewer() -> None:
    """Call this before using timm, torchvision, `torch.optim` or `torch.export`.

    They import Triton, whose LLVM crashes a process that draws with Mesa. Blocking it disables
    `torch.compile`, so other processes are left alone.
    """
    if "vispy.app" in sys.modules:
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Disable torch's threads, which gain nothing on small batches and stall on a busy core."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
