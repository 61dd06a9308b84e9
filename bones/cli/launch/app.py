"""The Hydra application: composes the configuration, runs the jobs and sums up."""

import os
import secrets
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, OmegaConf

from bones.cli.config.composing import check_jobs
from bones.cli.config.folders import take_config_dir
from bones.cli.config.messages import plain_errors
from bones.cli.config.overrides import hydra_arguments
from bones.cli.config.settings import HardwareSettings, TrackingSettings, check_config_keys
from bones.cli.launch.launched import (
    ISOLATE,
    LAUNCHER_ID,
    SWEEP,
    TRACEBACK,
    WORKER,
    JobFailedError,
    Refusal,
    launched_job,
)
from bones.cli.launch.launchers import cancel_slurm_jobs, check_slurm, end_joblib_workers, worker_count
from bones.cli.launch.monitor import monitored
from bones.cli.launch.outcomes import JobOutcome, load_outcomes
from bones.cli.launch.summary import close_killed_workers_runs, print_failures, summarise
from bones.cli.launch.worker import WorkerLostError
from bones.support.errors import BonesError, describe
from bones.support.urls import without_password

OmegaConf.register_new_resolver("bones.workers", worker_count, replace=True)
OmegaConf.register_new_resolver("bones.or_null", lambda count: count or None, replace=True)


class Start(Callback):
    """Notes how the jobs are launched, because Hydra calls nothing at the end of a sweep that failed."""

    folder: Path | None = None
    wants_summary = False
    launcher = "basic"
    slurm_name: str | None = None
    experiment = ""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        Start.folder = Path(config.hydra.run.dir).resolve()

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        Start.folder = Path(config.hydra.sweep.dir).resolve()
        Start.launcher = config.hydra.runtime.choices["hydra/launcher"]
        try:
            check_config_keys(config)
            hardware: dict[Any, Any] = {**config.hardware, "threads": None}  # Each job checks its own.
            HardwareSettings(**hardware)
            tracking = TrackingSettings(**config.tracking)
            Start.wants_summary, Start.experiment = tracking.summary, str(tracking.experiment)
            if Start.launcher == "submitit_slurm":
                check_slurm()
                Start.slurm_name = config.hydra.launcher.name
            elif Start.launcher == "joblib":
                end_joblib_workers()
        except BonesError as error:
            raise Refusal(describe(error)) from error

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        """Hydra holds what every job returns until the sweep ends, and its two configurations are large."""
        job_return.cfg = job_return.hydra_cfg = None
        # Hydra prints these for a job that failed.
        job_return.overrides = [without_password(each) for each in job_return.overrides or ()]


def new_sweep_name() -> str:
    """The time, and four random digits that tell apart commands of the same second."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def run(arguments: Sequence[str], traceback: bool = False, isolate: bool = False) -> int:
    """Runs the job or sweep that the command line describes, and returns the exit status.

    With `isolate` the jobs run in a worker process, whose crash this one survives.
    """
    sweep, started, ran_to_end = new_sweep_name(), time.time_ns() // 1_000_000, False
    # HYDRA_FULL_ERROR, so that Hydra raises and prints nothing.
    environment = {SWEEP: sweep, "HYDRA_FULL_ERROR": "1", LAUNCHER_ID: str(os.getpid())}
    environment |= {TRACEBACK: "1" if traceback else "", ISOLATE: "1" if isolate else ""}
    config_dir, arguments = take_config_dir(arguments)
    Start.folder, Start.wants_summary, Start.launcher, Start.slurm_name = None, False, "basic", None
    outcomes: list[JobOutcome] = []

    def before_launch(sweeper: Any, jobs: Sequence[Sequence[str]]) -> None:
        check_jobs(sweeper, jobs)
        if Start.launcher != "basic" and Start.folder:
            display.close()  # A sweeper that searches launches several batches.
            display.enter_context(monitored(Start.folder, sweep, len(jobs)))

    try:
        with (
            ExitStack() as display,
            patch.object(Sweeper, "validate_batch_is_legal", before_launch),
            patch.dict(os.environ, environment),
            patch.object(sys, "argv", ["bones", *hydra_arguments(arguments, config_dir)]),
            plain_errors(arguments, config_dir),
        ):
            hydra.main(config_path="pkg://bones.conf", config_name="config", version_base="1.3")(
                launched_job
            )()
        ran_to_end = True
    except JobFailedError:
        ran_to_end = True
        if traceback:
            raise
        return 1
    except Refusal as refusal:
        failure = BonesError(str(refusal))
        failure.__notes__ = getattr(refusal, "__notes__", [])  # A worker's traceback comes as a note.
        raise failure from refusal.__cause__
    except (KeyboardInterrupt, SystemExit):
        if Start.slurm_name:
            cancel_slurm_jobs(Start.slurm_name)
        elif Start.launcher != "basic":
            close_killed_workers_runs(Start.experiment)
        raise
    except Exception as error:
        if Start.launcher == "basic" or isinstance(error, BonesError | OSError):
            raise
        raise BonesError(
            f"The {Start.launcher} launcher lost or could not start a job ({describe(error)[:300]}). "
            f"Logs are in {Start.folder}, and resume=true runs what is missing."
        ) from error
    finally:
        try:
            if Start.folder:
                outcomes = load_outcomes(Start.folder, sweep)
                _sum_up(outcomes, sweep, started, Start.wants_summary and ran_to_end)
                print_failures(outcomes)
        finally:
            WORKER.stop()
            if Start.launcher == "joblib" and ran_to_end:  # A program's own joblib calls must not get them.
                end_joblib_workers()
    return int(bool(outcomes) and all(outcome.left_out for outcome in outcomes))


def _sum_up(*arguments: Any) -> None:
    """In the worker if there is one, since it has imported the libraries already."""
    if WORKER.is_running:
        with suppress(WorkerLostError):
            return WORKER.call(summarise, *arguments)
    summarise(*arguments)
