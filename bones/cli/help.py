"""The text of `bones --help`."""

import textwrap
from importlib.resources import files

_TEXT = """\
BONES: a benchmark of neural and traditional Shapley value estimators.

Usage:
  bones [key=value ...]       one run: one problem, one explainer, one seed
  bones -m [key=a,b ...]      a sweep over all combinations, then a leaderboard
  bones check explainer=NAME  test an explainer against the Shapley axioms
  bones report [--out DIR]    tables, plots and a page from the stored runs
  bones rerun RUN_ID          run a stored run's configuration again
  bones ui [--port N]         compare the runs in MLflow's UI

Examples:
  bones +experiment=quick
  bones dataset=census explainer=kernelshap budget=512
  bones -m dataset=wbc,magic explainer=permutation,fastshap seed=0,1,2
  bones explainer=fastshap explainer.steps=2000 game.output=logit
  bones dataset=imagenette dataset.train_limit=500 instances=5
  bones dataset=csv dataset.path=loans.csv dataset.target=default blackbox=gbt
  bones +experiment=tabular hardware=parallel resume=true
  bones report --volume 1e6 --max-error 0.02
  bones check --config-dir my_folder explainer=mine

Options (the default first):
{groups}

Settings:
  budget=128                  coalitions per instance
  instances=100               validation instances to explain (images: 20)
  seed=0                      the explainer's randomness
  problem_seed=0              the split, black box, background and instances
  game.removal=marginal       or baseline, surrogate; images: drop, baseline, surrogate
  game.background=100         rows that marginal removal averages over
  game.grid=3                 images: N x N regions, or null for patches
  game.output=probability     or logit
  game.target=predicted       or label
  reference.mode=auto         or exact, sampled, none
  resume=false                true skips jobs that have a finished run

Flags:
  --cfg job                   print every setting and stop
  --config-dir DIR            add your own options
  --hydra-help                Hydra's other flags

Environment:
  BONES_DATA, BONES_CACHE     data and cache folders (default: your cache folder)
  MLFLOW_TRACKING_URI         where runs go (default: ./mlflow.db)"""

_DEFAULTS = {
    "dataset": ["monks"],
    "blackbox": ["mlp"],
    "explainer": ["kernelshap"],
    "metric": [],
    "hardware": ["auto"],
    "+experiment": [],
}


def help_text() -> str:
    lines = []
    for group, defaults in _DEFAULTS.items():
        folder = files("bones.conf") / group.lstrip("+")
        options = {
            file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml")
        }
        listed = ", ".join([*defaults, *sorted(options - set(defaults))])
        lines.append(textwrap.fill(listed, 80, initial_indent=f"  {group:<13}", subsequent_indent=" " * 15))
    return _TEXT.format(groups="\n".join(lines))
