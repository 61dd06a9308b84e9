"""`bones rerun`: runs a stored run's configuration again, and compares the attributions."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bones.cli.commands.arguments import command_parser
from bones.cli.config.folders import make_importable
from bones.cli.config.settings import resolve_config
from bones.cli.launch.app import new_sweep_name
from bones.cli.launch.worker import isolated
from bones.support.console import say
from bones.support.errors import BonesError, describe
from bones.support.urls import without_password
from bones.tracking.migrate import UNKNOWN_VERSION, migrate_config
from bones.tracking.store.archive import CONFIG

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-5


def run(arguments: Sequence[str], isolate: bool = False) -> int:
    """Repeats the run, and returns the exit status: 1 if the attributions differ by more than rounding."""
    parser = command_parser("rerun", "Runs a stored run's config.yaml as a new run.")
    parser.add_argument("run_id")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as a file's new path")
    parser.add_argument("--config-dir", type=Path, default=Path.cwd(), help="where your own code is")
    options = parser.parse_args(arguments)
    return isolated(_run_again, options) if isolate else _run_again(options)


def _run_again(options: argparse.Namespace) -> int:
    from bones.cli.config.imported import refuse_interpolations
    from bones.cli.launch.description import Launch
    from bones.cli.launch.job import Job
    from bones.tracking.store.store import Store

    store = Store.existing(options.experiment) if options.run_id.isalnum() else None
    if store is None or (found := store.runs(None, f"attributes.run_id = '{options.run_id}'")).empty:
        raise BonesError(f"The experiment {options.experiment!r} has no run {options.run_id}.")
    old = found.iloc[0]
    if not (files := store.artifacts.files(old["run_id"], [CONFIG])):
        raise BonesError(f"The run {options.run_id} has no {CONFIG} to run again.")
    saved = OmegaConf.create(files[CONFIG].decode())
    assert isinstance(saved, DictConfig)
    if isinstance(old["imported"], str):
        refuse_interpolations(saved)
    config: Any = OmegaConf.to_container(saved)
    saved = OmegaConf.create(migrate_config(config, old["method_version"]))
    settings = _settings(saved, options.overrides, options.experiment, old)
    make_importable(options.config_dir.resolve())
    chosen = {group: old[group] for group in ("dataset", "blackbox", "explainer")}
    launch = Launch(chosen, new_sweep_name(), "basic")
    job = Job(settings, launch)
    say(without_password(job.name), style="bold")
    problem_id = job.run()

    new_store = Store(settings["tracking"]["experiment"])
    new = new_store.refresh_scores(problem_id)
    new_id = new.loc[new["sweep"] == launch.sweep, "run_id"].iloc[0]
    before = store.artifacts.arrays(old["run_id"], ("values",)).get("values")
    after = new_store.artifacts.arrays(new_id, ("values",)).get("values")
    if problem_id != old["problem_id"]:
        print(f"The problem is now {problem_id}, not {old['problem_id']}: its data, model or code differs.")
    was, now = old["method_version"], job.method.version
    if was == UNKNOWN_VERSION:
        print(f"The run records no method_version, so its code may differ from today's, which is {now}.")
    elif was != now:
        print(f"The explainer's code has changed: its method_version is now {now}, not {was}.")
    if before is None or after is None or before.shape != after.shape:
        print("There are no attributions of the same shape to compare.")
        return 1
    gap = np.abs(before - after).max()
    print(f"The attributions differ by at most {gap:.2g}." if gap else "The attributions are identical.")
    return int(gap > _ROUNDING * max(1, np.abs(before).max()))


def _settings(saved: DictConfig, overrides: list[str], experiment: str, old: "pd.Series") -> dict[str, Any]:
    """Applies the overrides, and refuses to load code that the user has not named."""
    from bones.cli.config.imported import require_named
    from bones.models.user_models.recipes import RUN_CODE

    OmegaConf.set_struct(saved, True)
    # If exact values have become affordable since the run, `auto` would define another problem.
    has_new_limit = any(each.startswith("reference.max_rows=") for each in overrides)
    if old["reference_kind"] == "sampled" and not has_new_limit:
        overrides = ["reference.mode=sampled", *overrides]
    overrides = ["resume=false", f"tracking.experiment={experiment!r}", *overrides]
    try:
        saved.merge_with_dotlist(overrides)
    except OmegaConfBaseException as error:
        advice = "Give each setting by its full dotted key"
        raise BonesError(f"Cannot apply the overrides. {advice}. {describe(error)[:200]}") from error
    if isinstance(old["imported"], str):
        require_named(saved, overrides, old["explainer"])
    path = str(OmegaConf.select(saved, "blackbox.path"))
    named = any(each.startswith("blackbox.path=") for each in overrides)
    if path.lower().endswith(RUN_CODE) and not named:
        raise BonesError(f"Loading {path} runs its code, so name it yourself: add blackbox.path={path}")
    return resolve_config(saved)
