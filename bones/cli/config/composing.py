"""Checks that a sweep's jobs can be composed, without composing every one of them twice."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from bones.support.console import progress


def check_jobs(sweeper: Any, jobs: Sequence[Sequence[str]]) -> None:
    """Takes the place of the check of Hydra's `sweeper`, which spends a tenth of a second on each job.

    Whether a job composes depends on its options and its keys. A plain value, such as a seed, is checked by
    the job. So one job stands for all that differ from it in such values alone.
    """
    loader = sweeper.hydra_context.config_loader

    @cache
    def what_matters(override: str) -> str:
        key, _, value = override.partition("=")
        name = key.lstrip("+").partition("@")[0]
        is_plain = not (name.startswith(("~", "hydra")) or value.startswith(("{", "[", "$")))
        return key if is_plain and not loader.get_group_options(name) else override

    kinds: dict[tuple[str, ...], Sequence[str]] = {}
    for job in jobs:
        kinds.setdefault(tuple(map(what_matters, job)), job)
    with progress("Checking the jobs") as update:
        for done, job in enumerate(kinds.values(), 1):
            loader.load_sweep_config(sweeper.config, list(job))
            update(done / len(kinds))
