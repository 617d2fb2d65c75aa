import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from functools import partial
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import dask
import distributed
import pandas as pd
import PIL.Image
import pytest
from distributed.cli import dask_worker
from distributed.worker_memory import parse_memory_limit

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backends.devices import WORKER_VARIABLE
from napari_fuzzy_pathology.pipeline.executors import ProcessExecutor
from napari_fuzzy_pathology.pipeline.scheduling import run_tasks
from napari_fuzzy_pathology.pipeline.store import ResultStore

JOB = fp.SegmentJob(diameter=24)
COMMAND = sys.executable, "-m", "napari_fuzzy_pathology", "segment", "in", "-o", "out"
OPTIONS = "--no-report", "--diameter=24"
# Every Python process runs this, and so meets the same faulty decoder.
FAULTY_DECODER = """
import os, sys

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("faulty.png"):
        os.abort()

sys.addaudithook(crash)
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
# Dask leaves sockets to the garbage collector when a worker dies.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


def read_results(out):
    files = {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file()}
    # The report is titled after its folder.
    files["report.html"] = re.sub(rb"<(title|h1)>.*", b"", files["report.html"])
    return files


def test_processes_give_identical_results(images, tmp_path):
    (images / "broken.png").touch()
    alone = fp.run_cohort(JOB, [images], tmp_path / "alone", isolated=False)
    shared = fp.run_cohort(JOB, [images], tmp_path / "shared", workers=2)
    assert shared.failed == alone.failed != {}
    assert read_results(tmp_path / "shared") == read_results(tmp_path / "alone")


def test_killed_dask_worker_changes_nothing(images, tmp_path):
    for index in range(30):
        (images / f"z{index}.png").symlink_to(images / "a.png")
    out, left_at_kill = tmp_path / "cluster", []
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }

    with distributed.LocalCluster(**options) as cluster:
        victim = cluster.workers[0].pid

        def kill_once_busy():
            deadline = time.monotonic() + 120
            while len(list(out.rglob("segment.json"))) < 4 and time.monotonic() < deadline:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            left_at_kill.append(33 - len(list(out.rglob("segment.json"))))

        killer = threading.Thread(target=kill_once_busy)
        killer.start()
        report = fp.run_cohort(JOB, [images], out, scheduler=cluster.scheduler_address)
        killer.join()

    assert left_at_kill[0] > 0
    assert not report.failed
    fp.run_cohort(JOB, [images], tmp_path / "alone", isolated=False)
    assert read_results(out) == read_results(tmp_path / "alone")


def test_lost_scheduler_fails_no_input(run, write_image, tmp_path):
    write_image("in/1.png", 1)
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster:

        def close_cluster(step, fraction):
            if step == "Waiting for workers":
                cluster.close()

        def cancel(step, fraction):
            if step == "Waiting for workers":
                raise CancelledError

        with pytest.raises(CancelledError):
            run("in", scheduler=cluster.scheduler_address, progress=cancel)
        with pytest.raises(fp.InputError, match=r"scheduler at tcp://127.* was lost"):
            run("in", scheduler=cluster.scheduler_address, progress=close_cluster)
    assert "1.png" not in (tmp_path / "out/summary.csv").read_text("utf-8")


def test_documented_dask_worker_has_no_memory_limit():
    manual = (Path(__file__).parents[2] / "docs/cohorts.md").read_text("utf-8")
    arguments = re.search(r"^dask worker ([^#\n]*)", manual, re.MULTILINE)[1].split()
    parameters = dask_worker.main.make_context("worker", arguments).params
    logger = logging.getLogger(__name__)
    assert (
        parse_memory_limit(parameters["memory_limit"], parameters["nthreads"], logger=logger)
        is None
    )


@pytest.fixture
def smears(tmp_path, smear, monkeypatch):
    (tmp_path / "in").mkdir()
    for name in ("a.png", "faulty.png", "z.png"):
        PIL.Image.fromarray(smear[:96, :96]).save(tmp_path / "in" / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "in"


def test_script_without_main_guard_survives_crashing_decoder(smears, tmp_path, read_summary):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DECODER)
    (tmp_path / "script.py").write_text(
        "import napari_fuzzy_pathology as fp\n"
        "job = fp.SegmentJob(diameter=24, fit_together=True)\n"
        "print(*fp.run_cohort(job, ['in'], 'out', report=False).sentences(), sep='\\n')\n"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    process = subprocess.run(
        [sys.executable, "script.py"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert process.stdout.startswith("faulty.png: It killed its process"), process.stderr
    assert read_summary()["status"].tolist() == ["done", "failed", "done"]
    assert re.search(
        r"sitecustomize.py.*in crash", (tmp_path / "out/errors.log").read_text("utf-8")
    )


@posix_only
def test_worker_crash_marks_only_failing_input(run, write_image, counting_job, tmp_path):
    for count in range(1, 6):
        write_image(f"in/{count}.png", count, is_faulty=count in (2, 3, 4))
    # The third is killed just once, as by a user. The fourth tells its worker's number.
    fault = f"""
        import os, pathlib
        once = pathlib.Path({str(tmp_path / "once")!r})
        if name == "4.png":
            float("#" + os.environ[{WORKER_VARIABLE!r}])
        if name == "2.png" or not once.exists():
            name == "3.png" and once.touch()
            os.kill(os.getpid(), 9)
    """
    report = run("in", job=counting_job(fault=dedent(fault)), workers=2)
    assert report.counts == {"1.png": 1, "3.png": 3, "5.png": 5}
    assert "killed its process" in report.summary["error"]["2.png"]
    assert re.search("'#[01]'", report.failed["4.png"])
    log = (tmp_path / "out/errors.log").read_text("utf-8")
    assert re.search(r"SIGKILL", log)
    assert re.search(r"4.png: .*\nTraceback", log)


def test_input_that_kills_dask_workers_fails_alone(run, write_image, counting_job):
    for count in range(1, 4):
        write_image(f"in/{count}.png", count, is_faulty=count == 2)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(**options, dashboard_address="127.0.0.1:0") as cluster,
    ):
        job = counting_job(fault="import os; os._exit(3)")
        report = run("in", job=job, scheduler=cluster.scheduler_address)
    assert report.counts == {"1.png": 1, "3.png": 3}
    assert "killed its process" in report.failed["2.png"]


def test_unpicklable_task_raises_its_cause_and_worker_survives():
    class FromMissingLibrary:
        def __reduce__(self):
            return import_module, ("not_installed_there",)

    def get_process_id():
        return dict(run_tasks(executor, {"a": lambda _: os.getpid()}, lambda *_: None))["a"]

    with ProcessExecutor(1) as executor:
        process_id = get_process_id()
        with pytest.raises(ImportError, match="not_installed_there"):
            dict(run_tasks(executor, {"a": FromMissingLibrary()}, lambda *_: None))
        assert get_process_id() == process_id != os.getpid()


def test_cancellation_ends_silent_worker(run, write_image, counting_job, tmp_path):
    def cancel(step, fraction):
        if (tmp_path / "started").exists():
            raise CancelledError

    write_image("in/1.png", 1, is_faulty=True)
    fault = f"import threading; open({str(tmp_path / 'started')!r}, 'w'); threading.Event().wait()"
    with pytest.raises(CancelledError):
        run("in", job=counting_job(fault=fault), isolated=True, progress=cancel)
    assert pd.read_csv(tmp_path / "out/summary.csv").empty


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_interrupted_command_ends_its_worker_and_fails_no_input(smears, tmp_path, signal_name):
    for index in range(200):
        (smears / f"z{index}.png").symlink_to(smears / "a.png")
    # Tests that are started in the background would pass on an ignored SIGINT.
    reset_handler = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*COMMAND, *OPTIONS], stderr=subprocess.PIPE, preexec_fn=reset_handler
    ) as process:
        while process.poll() is None and not (tmp_path / "out/a.png/segment.json").exists():
            time.sleep(0.002)
        process.send_signal(getattr(signal, signal_name))
        assert b"Traceback" not in process.stderr.read()  # This waits for its children too.
    with ResultStore.lock(tmp_path / "out") as store:
        assert 0 < len(store.records["segment"]) < 200
    fp.write_report("out")
    assert set(pd.read_csv("out/summary.csv")["status"]) == {"done"}
