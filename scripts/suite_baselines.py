"""Runs the baselines of one track, and writes their files into the package.

    python scripts/suite_baselines.py TRACK [NAME ...]

Without names it runs them all. A file keeps the runs that it already has from the same version of the
method, so an interrupted run resumes. shapiq 1.8 needs Python 3.12.
"""

import argparse
import time
from dataclasses import replace
from functools import cache
from typing import Any, get_args
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from bones.cli.config.components import build_method, problem_spec
from bones.cli.config.folders import compose_config
from bones.cli.config.settings import job_settings, resolve_config
from bones.cli.launch.description import provenance
from bones.experiment.run import Skipped, run_experiment
from bones.explainers.method import Method
from bones.explainers.refitted import Kind
from bones.problem.problem import Problem
from bones.suite.entries import Entry, SuiteRun, answered, in_order, joined_versions, read_entry
from bones.suite.problems import frozen_problem, frozen_spec
from bones.suite.tracks import Track, Trial, all_tracks
from bones.support.errors import describe
from bones.support.runtime import CPU, keep_freed_memory, processor_name, threads

OWN = ["neural_sampler", "odd_gp", "rowwise"]
PUBLISHED = ["kernelshap", "leverage_shap", "permutation", "monte_carlo", "unbiased_kernelshap"]
SHAP = ["shap", "shap-permutation", "shap-sampling"]
SHAPIQ = ["shapiq", *(f"shapiq-{name}" for name in ("LeverageSHAP", "OddSHAP", "RegressionMSR", "PolySHAP"))]
SAMPLERS = [*PUBLISHED, *SHAP, *SHAPIQ]
SHAPIQ_PAIRS = [f"shapiq-{name}" for name in ("KernelSHAPIQ", "ProxySHAP")]
SHAPIQ_PAIRS += ["shapiq-KernelSHAPIQ-paired", "shapiq-ProxySHAP-adjusted", "shapiq-ProxySPEX-untuned"]
ONE_PASS = ["fastshap", "amortized", "vit_shapley", "deepshap", "random"]
# Each baseline runs on a whole track, or on a part of it if it would take hours.
BASELINES: dict[str, dict[str, str | None]] = {
    "games": dict.fromkeys([*SAMPLERS, *OWN]) | {"shapiq-ShaplEIG": "few_calls"},
    "tables": dict.fromkeys([*SAMPLERS, *OWN, "shapiq-OddSHAP-4", "gradient_shap", "exact"])
    | {f"{name}-per_row": None for name in (*PUBLISHED, "shap-permutation")}
    | {f"{name}-per_row": "brief" for name in ("shap", "shap-sampling", *SHAPIQ)},
    "neural": dict.fromkeys(["kernelshap", *OWN, *ONE_PASS]),
    "interactions": dict.fromkeys(["kernelshap_iq", "permutation", "rowwise", "even_gp", *SHAPIQ_PAIRS])
    | {"shapiq-SVARMIQ": "games", "shapiq-ProxySPEX": "brief"},
    "prompts": dict.fromkeys(["context_cite", "leave_one_out", *PUBLISHED, *OWN, "shap", "shapiq"]),
    "conditional": dict.fromkeys(
        ["kernelshap", "fastshap_surrogate", "rowwise-auto", "rowwise-forest", "kernelshap-forest"]
    )
    | {"kernelshap-shapiq_generative": None}
    | dict.fromkeys(["rowwise-gaussian", "rowwise-copula", "kernelshap-gaussian"], "numbers")
    | dict.fromkeys(["kernelshap-shapiq_gaussian", "kernelshap-shapiq_copula"], "numbers"),
}
OPTIONS = {
    # By default OddSHAP keeps one term for ten coalitions, which at 4d leaves most players with exactly 0.
    "4": ["+explainer.options.interaction_factor=4"],
    # On paired coalitions, PolySHAP's default order of 2 is KernelSHAP.
    "PolySHAP": ["explainer.approximator=PolySHAP", "+explainer.options.max_order=3"],
    "adjusted": ["+explainer.options.adjustment=true"],
    "paired": ["+explainer.options.pairing_trick=true"],
    # ProxySPEX's search over its trees' settings takes 200 times as long as the rest of it.
    "untuned": ["+explainer.options.hpo=false"],
    "per_row": ["explainer.per_row=true"],
    **{kind: [f"explainer.conditional={kind}"] for kind in get_args(Kind)},
}


def overrides_of(name: str) -> list[str]:
    """Returns the command line of a baseline, whose name is an explainer and its options."""
    explainer, *options = name.split("-")
    key = "algorithm" if explainer == "shap" else "approximator"
    added = (each for option in options for each in OPTIONS.get(option, [f"explainer.{key}={option}"]))
    return [f"explainer={explainer}", *added]


@cache
def settings_of(track: Track, dataset: str, name: str) -> Any:
    overrides = [f"dataset={dataset}", *track.definitions[dataset].overrides, *overrides_of(name)]
    return job_settings(resolve_config(compose_config(["+experiment=suite", *overrides], None)))


@cache
def problem_of(track: Track, dataset: str) -> Problem:
    frozen, usual = track.problems[dataset], problem_spec(settings_of(track, dataset, track.anchor), CPU)
    return frozen_problem(frozen, frozen_spec(frozen.tensors, usual, track))


def method_of(track: Track, name: str, trial: Trial) -> Method:
    return build_method(
        name.partition("-")[0], settings_of(track, trial.problem, name).explainer, trial.budget
    )


def run_trial(track: Track, method: Method, trial: Trial, run: SuiteRun) -> SuiteRun:
    """Fills in the `run` that `bones +experiment=suite` would make, without a store."""
    problem, cap = problem_of(track, trial.problem), track.definitions[trial.problem].training_rows or None
    try:
        result = run_experiment(problem, method.explainer, {}, trial.budget, trial.seed, training_rows=cap)
    except Exception as error:
        return replace(run, no_answer=f"failed: {describe(error)}")
    if isinstance(result, Skipped):
        return replace(run, no_answer=f"skipped: {result.reason}")
    return answered(run, track.problems[trial.problem], result.estimate.values.numpy(), result.metrics)


def write_baseline(track: Track, name: str, part: str | None) -> None:
    trials, path = track.trials(part), track.folder / "baselines" / f"{name}.json"
    method, machine = method_of(track, name, trials[0]), f"{processor_name()} (1 thread)"
    # An explainer has another class, with a version of its own, for each modality.
    version = joined_versions(method_of(track, name, trial).version for trial in trials)
    entry = Entry(
        track.version, method.series, version, provenance()["versions"], machine, (), track=track.name
    )
    if path.exists() and (kept := read_entry(path.read_text(encoding="utf-8"))).method_version == version:
        entry = kept
    for trial in trials:
        method = method_of(track, name, trial)
        run = SuiteRun(trial.problem, trial.budget if method.explainer.uses_budget else None, trial.seed)
        if all(
            (each.problem, each.budget, each.seed) != (run.problem, run.budget, run.seed)
            for each in entry.runs
        ):
            print(name, *trial, flush=True)
            entry = replace(entry, runs=in_order(track, [*entry.runs, run_trial(track, method, trial, run)]))
            path.parent.mkdir(exist_ok=True)
            path.write_text(entry.to_json(), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("track", choices=BASELINES)
    parser.add_argument("names", nargs="*", metavar="NAME")
    options = parser.parse_args()
    track, baselines = {each.name: each for each in all_tracks()}[options.track], BASELINES[options.track]
    if unknown := set(options.names) - set(baselines):
        parser.error(f"no baseline is called {', '.join(sorted(unknown))}. They are {', '.join(baselines)}")
    keep_freed_memory()
    # On one thread, CPU time equals the wall time on an otherwise idle machine.
    with threads(1), threadpool_limits(1), patch("time.perf_counter", time.process_time):
        for name in options.names or baselines:
            write_baseline(track, name, baselines[name])


if __name__ == "__main__":
    main()
