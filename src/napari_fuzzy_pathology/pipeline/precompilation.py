"""On first use, compile the colour kernels on a second core while the nuclei's take the first."""

import subprocess
import sys
import threading

from ..progress import COMPILING
from ..threads import core_count


def schedule_precompilation() -> None:
    """Start a compiling process as soon as any kernel turns out not to be cached."""

    def wait_and_compile() -> None:
        COMPILING.wait()
        subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, check=False)

    if core_count() > 1:
        threading.Thread(target=wait_and_compile, daemon=True).start()


if __name__ == "__main__":
    import numpy as np

    from ..colours.pixel_clusters import segment
    from ..results.outlines import outlines

    segment(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    outlines(np.array([[0, 0, 1, 1]], np.int32))
