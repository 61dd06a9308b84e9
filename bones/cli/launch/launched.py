"""A job as Hydra launches it: where it runs, and what is left behind if it fails, crashes or hangs."""

import faulthandler
import logging
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import configure_log, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from bones.cli.config.folders import make_importable
from bones.cli.config.settings import LimitSettings, resolve_config
from bones.cli.launch.launchers import check_launcher_keys, worker_count, worker_slot
from bones.cli.launch.monitor import status_file
from bones.cli.launch.outcomes import JobOutcome, LeftOutError
from bones.cli.launch.worker import Worker, WorkerLostError, end_with_parent, tell_parent
from bones.support.collector import collect_after_job
from bones.support.console import relayed, say
from bones.support.errors import BonesError, describe, exit_as_error
from bones.support.urls import without_password

if TYPE_CHECKING:
    from bones.cli.launch.job import Job

# Workers of every launcher inherit the environment, so it carries what the jobs share.
SWEEP, TRACEBACK, ISOLATE, LAUNCHER_ID = (
    "BONES_SWEEP",
    "BONES_TRACEBACK",
    "BONES_ISOLATE",
    "BONES_LAUNCHER_ID",
)
WORKER = Worker()
_log = logging.getLogger("bones")


class JobFailedError(Exception):
    """Tells Hydra that a sweep's job failed. Its cause is already in the job's outcome."""


class Refusal(BaseException):
    """Carries a message past Hydra, which adds to a job's error and turns a callback's into a warning."""


@dataclass(frozen=True)
class _Place:
    """Where a job stands in its sweep, if it is in one."""

    folder: Path
    in_sweep: bool
    outcome: JobOutcome

    @classmethod
    def of(cls, hydra_config: Any) -> "_Place":
        in_sweep = hydra_config.mode == RunMode.MULTIRUN
        overrides = " ".join(map(str, OmegaConf.to_container(hydra_config.overrides.task) or []))
        outcome = JobOutcome(int(hydra_config.job.num) if in_sweep else 0, without_password(overrides))
        return cls(Path(hydra_config.runtime.output_dir), in_sweep, outcome)

    @property
    def prefix(self) -> str:
        return f"[{self.outcome.number + 1}] " if self.in_sweep else ""

    @property
    def log(self) -> Path:
        return self.folder / "bones.log"

    def save(self, outcome: JobOutcome) -> None:
        outcome.save(self.folder, os.environ[SWEEP])

    def failure(self, outcome: JobOutcome, message: str) -> BaseException:
        """Records the failure, and returns what to raise."""
        if not self.in_sweep:
            return Refusal(message)
        say(f"{self.prefix}failed: {message}", style="red")
        with suppress(OSError):
            self.save(replace(outcome, error=message))
        return JobFailedError(message)


def launched_job(config: DictConfig) -> None:
    """Hydra's task function. The command's jobs use the worker. A program's call of `main` does not."""
    hydra_config = HydraConfig.get()
    if hydra_config.runtime.choices["hydra/launcher"] == "joblib":
        end_with_parent(int(os.environ[LAUNCHER_ID]))
    minutes = None
    with suppress(Exception):  # The job itself reports a wrong setting.
        minutes = LimitSettings(**config.get("limits", {})).job_minutes
    if minutes is None and not os.environ.get(ISOLATE):
        return _run(config)
    try:
        WORKER.call(_import_libraries)  # A new worker's imports are not the job's time.
        seconds = None if minutes is None else 60 * minutes
        # Plain values, since a launcher's own classes cannot be pickled. The cache holds what `now` gave.
        plain = (
            OmegaConf.to_container(config),
            OmegaConf.to_container(hydra_config),
            OmegaConf.get_cache(config),
        )
        # The worker has a second more, in which it writes down where it is stuck.
        WORKER.call(_run_in_worker, *plain, seconds, seconds=seconds and seconds + 1)
    except WorkerLostError as lost:
        place = _Place.of(hydra_config)
        notes, message = lost.notes, _cause_of(lost.status, minutes, place.log)
        if "run_id" in notes:
            with suppress(BonesError, WorkerLostError):
                WORKER.call(_close_as_failed, notes["outcome"]["experiment"], notes["run_id"], message)
        with _status_lines(hydra_config, place):
            raise place.failure(JobOutcome(**notes.get("outcome", asdict(place.outcome))), message) from None


def isolated(function: Callable[..., int], *arguments: Any) -> int:
    """Runs a command in the worker, so that a user's code cannot end it silently with a status of 0."""
    try:
        return WORKER.call(_with_exit_as_error, function, *arguments)
    except WorkerLostError as lost:
        raise BonesError(
            f"The command's process ended early, with status {lost.status}. Its code crashed, ran out of "
            "memory, or called os._exit."
        ) from None
    finally:
        WORKER.stop()


def _with_exit_as_error(function: Callable[..., int], *arguments: Any) -> int:
    faulthandler.enable()
    with exit_as_error():
        return function(*arguments)


def _cause_of(status: int | None, minutes: float | None, log: Path) -> str:
    where = f"{os.path.relpath(log)} shows where"
    if status is None:
        return (
            f"The job was stopped at limits.job_minutes={minutes:g}; {where} it was. "
            "If it only needs longer, raise that limit."
        )
    if status >= 0:
        return (
            f"The job's process ended early, with status {status}. "
            "Either it was told to stop, or its code called os._exit and should raise an error instead."
        )
    name = {each.value: each.name for each in signal.Signals}.get(-status, f"signal {-status}")
    if name == "SIGKILL":
        return (
            "The job's process was killed by SIGKILL, as it is when memory runs out. "
            "Lower the budget, or run fewer jobs at once."
        )
    return (
        f"The job's process crashed with {name} in compiled code; {where} that was called. "
        "Once it is mended, resume=true runs what is missing."
    )


def _import_libraries() -> None:
    import bones.cli.launch.job  # noqa: F401


def _close_as_failed(experiment: str, run_id: str, message: str) -> None:
    from bones.tracking.store.store import Store

    Store(experiment).close_as_failed(run_id, message)


def _run_in_worker(settings: Any, hydra_settings: Any, resolved: Any, seconds: float | None) -> None:
    """Sets Hydra up as it is in the launching process, since a user's code may ask it for its folders."""
    setup_globals()
    config, whole = OmegaConf.create(settings), OmegaConf.create({**settings, "hydra": hydra_settings})
    for each in (config, whole):
        OmegaConf.set_cache(each, resolved)
    HydraConfig.instance().cfg = whole  # type: ignore[assignment]
    configure_log(whole.hydra.job_logging, whole.hydra.verbose)
    with (place := _Place.of(whole.hydra)).log.open("a") as log:
        faulthandler.enable(log)
        if seconds:
            faulthandler.dump_traceback_later(seconds, file=log)
        try:
            _run(config)
        finally:
            faulthandler.cancel_dump_traceback_later()
            faulthandler.disable()
            if place.in_sweep:
                collect_after_job()


def _run(config: DictConfig) -> None:
    hydra_config = HydraConfig.get()
    outcome = (place := _Place.of(hydra_config)).outcome
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # On a full disk, the log's own failure would bury the job's.
    for source in hydra_config.runtime.config_sources:
        if source.schema == "file" and source.provider != "main":
            make_importable(Path(source.path))
    make_importable(Path.cwd())
    with _status_lines(hydra_config, place):
        try:
            with _started(settings := resolve_config(config), hydra_config) as job:
                experiment = str(settings["tracking"]["experiment"])
                outcome = replace(outcome, experiment=experiment, suite=job.settings.suite, series=job.series)
                tell_parent(outcome=asdict(outcome))
                say(f"{place.prefix}{without_password(job.name)}", style="bold")
                problem_id = job.run()
            return place.save(replace(outcome, problem_id=problem_id))
        except Exception as error:
            if place.in_sweep and isinstance(error, LeftOutError):
                return place.save(replace(outcome, left_out=describe(error)))
            _log.error("The job failed\n%s", without_password(traceback.format_exc()))
            message = without_password(describe(error))
            if not isinstance(error, BonesError | OSError):
                message += f" (traceback in {os.path.relpath(place.log)})"
            failure = place.failure(outcome, message)
            if os.environ.get(TRACEBACK) or not place.in_sweep:
                raise failure from error
    # Out here it has no cause, whose traceback would keep the job's tensors until the sweep ends.
    raise failure


def _status_lines(hydra_config: Any, place: _Place) -> Any:
    """Jobs that run side by side pass their lines to the launching process, which has the one display."""
    if hydra_config.runtime.choices["hydra/launcher"] != "joblib":
        return nullcontext()
    return relayed(
        status_file(Path(hydra_config.runtime.cwd, hydra_config.sweep.dir), os.environ[SWEEP]), place.prefix
    )


@contextmanager
def _started(settings: dict[str, Any], hydra_config: Any) -> Iterator["Job"]:
    """The job, which holds its worker's slot while the block lasts."""
    from bones.cli.launch.description import Launch
    from bones.cli.launch.job import Job
    from bones.games.kernels.compiler import kernels_cached

    options = hydra_config.runtime.choices
    launch = Launch(options, os.environ[SWEEP], options["hydra/launcher"])
    check_launcher_keys(settings["hardware"], launch.launcher)
    with ExitStack() as stack:
        stack.enter_context(kernels_cached())
        stack.enter_context(exit_as_error())
        if "workers" in settings["hardware"]:
            workers = worker_count(settings["hardware"]["workers"], settings["hardware"]["device"])
            slot = stack.enter_context(worker_slot(Path(hydra_config.sweep.dir), workers))
            launch = replace(launch, workers=workers, slot=slot)
        yield Job(settings, launch)
