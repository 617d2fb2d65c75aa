import errno
import os
import shutil
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from napari_fuzzy_pathology import InputError
from napari_fuzzy_pathology.models.backbones import hub
from napari_fuzzy_pathology.samples import fetch_slide


def test_a_local_file_comes_first(tmp_path, monkeypatch, weights_file):
    named, given = (shutil.copyfile(weights_file, tmp_path / name) for name in ("named", "given"))
    monkeypatch.setenv(hub.WEIGHTS_VARIABLE, str(named))
    assert (hub.find_weights(), hub.find_weights(given)) == (named, given)
    with pytest.raises(InputError, match="no weights file at"):
        hub.find_weights(tmp_path / "missing")


def test_with_no_network_the_message_says_how_to_get_them(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), hub.WEIGHTS_VARIABLE: ""}
    code = f"from {hub.__name__} import find_weights; find_weights()"
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | offline, capture_output=True, text=True
    )
    assert "copy https://huggingface.co/timm/resnet50.tv_in1k" in run.stderr.splitlines()[-1]


def test_a_download_reports_progress(monkeypatch):
    def download(repository, file, tqdm_class):
        with tqdm_class(total=100) as bar:
            bar.update(25)
            bar.update(75)
        return file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    shares = []
    hub.find_timm_weights("made/up", lambda step, share: shares.append(share))
    assert shares == [0, 0.25, 1] * 2


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "the disk is full"),
        (OSError("IO Error: No space left on device (os error 28)"), "the disk is full"),
        (OSError(errno.EROFS, "Read-only file system"), "is read-only"),
        (ConnectionError("Name or service not known"), "check the"),
    ],
)
@pytest.mark.parametrize("fetch", [partial(hub.find_timm_weights, "made/up"), fetch_slide])
def test_a_failed_download_names_its_true_cause(monkeypatch, fetch, error, cause):
    for download in ("huggingface_hub.hf_hub_download", "pooch.retrieve"):
        monkeypatch.setattr(download, Mock(side_effect=error))
    with pytest.raises(InputError, match=cause):
        fetch()


def test_hub_cache_is_never_modified(tmp_path, monkeypatch):
    # The name of a Xet blob has 64 hexadecimal digits, but is not the SHA-256 of its content.
    blob = tmp_path / ("ab" * 32)
    blob.write_bytes(b"weights")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download := Mock())
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(blob))
    assert hub.find_timm_weights("made/up").read_bytes() == b"weights"
    download.assert_not_called()


def test_other_weights_are_refused(tmp_path):
    path = tmp_path / "random.safetensors"
    save_file({"layer4.2.conv3.weight": np.ones((2048, 512, 1, 1), np.float32)}, path)
    for content in (path.read_bytes(), path.read_bytes()[:500], b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="does not hold the ImageNet ResNet50"):
            hub.find_weights(path)


def test_a_half_precision_copy_is_accepted(tmp_path, weights_file):
    halves = {
        name: values.astype(np.float16)
        for name, values in load_file(weights_file).items()
        if values.ndim
    }
    save_file(halves, tmp_path / "half")
    assert hub.find_weights(tmp_path / "half") == tmp_path / "half"
