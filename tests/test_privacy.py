import os
import re
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

ROOT = Path(__file__).parents[1]

# Ends the process where the runtime would load, so that a failure sends nothing either.
WATCH = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
"""


@pytest.mark.parametrize("inherited", [{}, {"ORT_DISABLE_TELEMETRY": "0"}], ids=["unset", "on"])
@pytest.mark.parametrize(
    "use",
    [
        "import napari_fuzzy_pathology, onnxruntime",
        # As a Dask worker does when it unpickles a task.
        "import napari_fuzzy_pathology.models.backends.onnx_backend",
    ],
)
def test_telemetry_is_off_before_the_runtime_loads(use, inherited):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | inherited
    run = subprocess.run([sys.executable, "-c", WATCH + use], env=environment, capture_output=True)
    assert run.stdout.strip() == b"1"


# Notes and refuses every lookup and connection, in each process that a run starts.
GUARD = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect", "socket.sendto"):
        address = arguments[1] if event in ("socket.connect", "socket.sendto") else arguments[:2]
        if not isinstance(address, (str, bytes)) and address[0] != "127.0.0.1":
            with open(os.environ["ATTEMPTS"], "a") as file:
                print(address[0], file=file)
            raise OSError("refused")

sys.addaudithook(refuse)
"""
OFFLINE_WORK = """
import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cli.app import app

if __name__ == "__main__":
    for words in (
        "demo --out demo.png",
        "segment images --out results --marker dab",
        "heatmap images --out results --workers 2",
    ):
        assert not app(words.split(), standalone_mode=False)
    fp.extract_features(fp.samples.immunohistochemistry()[None, :64, :64])
"""
DOWNLOADS = """
import time
from contextlib import suppress
import napari_fuzzy_pathology as fp

time.sleep = lambda seconds: None  # Between tries.
with suppress(fp.InputError):
    fp.samples.fetch_slide()
for name in ("resnet50", "timm/resnet18.a1_in1k"):
    with suppress(fp.InputError):
        fp.Backbone(name).check()
"""


@pytest.fixture
def hosts_tried(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    (attempts := tmp_path / "attempts").touch()

    def run(script, **variables):
        (tmp_path / "script.py").write_text(script)
        path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
        direct = {k: v for k, v in os.environ.items() if not re.search("(?i)proxy|endpoint", k)}
        environment = direct | {"PYTHONPATH": path, "ATTEMPTS": str(attempts)} | variables
        subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True)
        return set(attempts.read_text().split())

    return run


@pytest.mark.usefixtures("weights_file")
def test_analysis_connects_to_nothing(hosts_tried, tmp_path, tissue):
    (tmp_path / "images").mkdir()
    for top in (0, 256):
        PIL.Image.fromarray(tissue[top : top + 256, :256]).save(tmp_path / f"images/{top}.png")
    assert hosts_tried(OFFLINE_WORK) == set()


def test_downloads_go_to_the_hosts_that_the_manual_names(hosts_tried, tmp_path):
    empty = dict.fromkeys(("HF_HUB_CACHE", "FUZZY_PATHOLOGY_CACHE"), str(tmp_path))
    named = re.findall(r"\| `([\w.]+)`", (ROOT / "docs/install.md").read_text("utf-8"))
    assert hosts_tried(DOWNLOADS, **empty, FUZZY_PATHOLOGY_WEIGHTS="") == set(named)
