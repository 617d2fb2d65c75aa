"""Fit a job on a whole cohort, and store the fit so that a run on a part of it uses the same."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from ..errors import InputError
from ..output_directories import RESULTS_FORMAT
from ..progress import Progress
from ..storage import short_digest
from .executors import TaskError, WorkerCrashError
from .inputs import Input
from .jobs import Job
from .scheduling import run_task, run_tasks
from .store import ResultStore

_FITS, _FIT_FILE = "fits", "fit.json"
_MAX_SAMPLED_INPUTS = 48


def fit_cohort(
    job: Job, inputs: Sequence[Input], store: ResultStore, executor: Executor, progress: Progress
) -> Job:
    """Return the job with its cohort's fit, which is made anew if the whole cohort has grown."""
    directory = store.root / _FITS / f"{job.command}-{short_digest(job.get_settings())}"
    # A missing or damaged fit is made again.
    with suppress(InputError), RESULTS_FORMAT.reading_json(directory / _FIT_FILE) as content:
        settings, records = (fitted := job.with_fit(directory)).get_settings(), store.records
        cohort = {n for n, record in records[job.command].items() if record.settings == settings}
        has_grown = len(inputs) > content["inputs"] and cohort <= {item.name for item in inputs}
        if cohort and not has_grown:
            return fitted
    (directory / _FIT_FILE).unlink(missing_ok=True)
    samples = _sample_inputs(job, inputs, executor, progress)
    progress("Fitting on all inputs", 1)
    try:
        run_task(executor, partial(job.fit, samples, directory), progress)
    except WorkerCrashError as error:
        raise InputError("fit_together killed its process: run without that option.") from error
    RESULTS_FORMAT.write_json(directory / _FIT_FILE, {"inputs": len(inputs)})
    return job.with_fit(directory)


def _sample_inputs(
    job: Job, inputs: Sequence[Input], executor: Executor, progress: Progress
) -> list[Any]:
    """Sample evenly spaced inputs. One that fails is left out, and its own task reports it."""
    count = _MAX_SAMPLED_INPUTS
    indices = np.unique((np.arange(count) * 2 + 1) * len(inputs) // (2 * count))
    tasks = {inputs[i].name: partial(_sample, job, inputs[i], 1 / len(indices)) for i in indices}
    with closing(run_tasks(executor, tasks, progress)) as stream:
        outcomes = dict(stream)
    if samples := [outcomes[name] for name in tasks if not isinstance(outcomes[name], TaskError)]:
        return samples
    cause = outcomes.popitem()[1]
    raise InputError(f"None of the inputs can be read, so there is nothing to fit on. {cause}")


def _sample(job: Job, item: Input, fraction: float, progress: Progress) -> Any:
    progress("Sampling", 0)
    return job.sample(item.open(job.modality).telling_plane, fraction)
