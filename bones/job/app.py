"""The Hydra application: composes the configuration, runs the jobs and sums up."""

import logging
import os
import secrets
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from bones.console import say
from bones.errors import BonesError, describe, require_flag
from bones.job.folders import make_importable, take_config_dir
from bones.job.keys import check_fixed_keys, resolved
from bones.job.messages import plain_errors
from bones.job.outcomes import Outcome, load_outcomes
from bones.job.overrides import hydra_arguments
from bones.job.summary import print_failures, sum_up

# Workers of every launcher inherit the environment, so it carries what the jobs share.
_SWEEP = "BONES_SWEEP"
_log = logging.getLogger("bones")


class JobFailedError(Exception):
    """Tells Hydra that a sweep's job failed. Its cause is already in the job's outcome."""


class _Refusal(BaseException):
    """Carries a message past Hydra, which adds to a job's error and turns a callback's into a warning."""


class Start(Callback):
    """Notes where the jobs will write, because Hydra calls nothing at the end of a sweep that failed."""

    folder: Path | None = None
    wants_summary = False

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        Start.folder = Path(config.hydra.run.dir).resolve()

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        Start.folder = Path(config.hydra.sweep.dir).resolve()
        try:
            check_fixed_keys(config)
            require_flag("tracking.summary", wanted := config.tracking.get("summary", True))
            Start.wants_summary = wanted
        except BonesError as error:
            raise _Refusal(describe(error)) from error


def run(arguments: Sequence[str], traceback: bool = False) -> int:
    """Runs the job or sweep that the command line describes, and returns the exit status."""
    sweep = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    environment = {_SWEEP: sweep, "HYDRA_FULL_ERROR": "1"}  # So that Hydra raises, and prints nothing.
    config_dir, arguments = take_config_dir(arguments)
    Start.folder, Start.wants_summary = None, False
    started, ran_to_end = time.time_ns() // 1_000_000, False
    try:
        with (
            patch.dict(os.environ, environment),
            patch.object(sys, "argv", ["bones", *hydra_arguments(arguments, config_dir)]),
            plain_errors(arguments, config_dir),
        ):
            hydra.main(config_path="pkg://bones.conf", config_name="config", version_base="1.3")(_job)()
        ran_to_end = True
    except JobFailedError:
        ran_to_end = True
        if traceback:
            raise
        return 1
    except _Refusal as refusal:
        raise BonesError(str(refusal)) from refusal.__cause__
    finally:
        if Start.folder:
            outcomes = load_outcomes(Start.folder, sweep)
            sum_up(outcomes, sweep, started, with_summary=Start.wants_summary and ran_to_end)
            print_failures(outcomes)
    return 0


def _job(config: DictConfig) -> None:
    hydra_config = HydraConfig.get()
    folder, sweep = Path(hydra_config.runtime.output_dir), os.environ[_SWEEP]
    in_sweep = hydra_config.mode == RunMode.MULTIRUN
    number = int(hydra_config.job.num) if in_sweep else 0
    overrides = " ".join(map(str, OmegaConf.to_container(hydra_config.overrides.task) or []))
    prefix = f"[{number + 1}] " if in_sweep else ""
    logging.captureWarnings(True)
    for source in hydra_config.runtime.config_sources:
        if source.schema == "file" and source.provider != "main":
            make_importable(Path(source.path))
    try:
        settings = resolved(config)
        from bones.job.job import Job, Launch

        options = hydra_config.runtime.choices
        job = Job(settings, Launch(options, sweep, options["hydra/launcher"]))
        say(f"{prefix}{job.name}", style="bold")
        outcome = Outcome(number, overrides, str(settings["tracking"]["experiment"]), job.run())
    except Exception as error:
        _log.exception("The job failed")
        message = describe(error)
        if not isinstance(error, BonesError):
            message += f" (traceback in {os.path.relpath(folder / 'bones.log')})"
        if not in_sweep:
            raise _Refusal(message) from error
        Outcome(number, overrides, error=message).save(folder, sweep)
        say(f"{prefix}failed: {message}", style="red")
        raise JobFailedError(message) from error
    outcome.save(folder, sweep)
