"""The text of `bones --help`."""

import textwrap

from bones.support.discovery import built_in_options

_TEXT = """\
BONES: a benchmark of neural and traditional Shapley value estimators.

Usage:
  bones [key=value ...]       run one explainer on one problem with one seed
  bones -m [key=a,b ...]      run all combinations, and print a leaderboard
  bones check explainer=NAME  test an explainer against the Shapley axioms
  bones report [--out DIR]    write tables, plots and a page from the stored runs
  bones rerun RUN_ID          run a stored run's configuration again
  bones export FILE           write runs to a file; --with-data includes private data
  bones import FILE           add exported runs to the leaderboards
  bones ui [--port N]         compare the runs in MLflow's UI

Examples:
  bones +experiment=quick
  bones dataset=census explainer=kernelshap budget=512
  bones -m dataset=wbc,magic explainer=permutation,fastshap seed=0,1,2
  bones explainer=fastshap explainer.steps=2000 game.output=logit
  bones dataset=communities explainer=tree_shap metric=nmse
  bones dataset=unanimity dataset.players=200 budget=8d
  bones dataset=imagenette dataset.train_limit=500 instances=5
  bones dataset=reviews instances=5
  bones -m dataset=prompt_game explainer=leave_one_out,context_cite,rowwise
  bones dataset=csv dataset.path=loans.csv dataset.target=default blackbox=gbt
  bones +experiment=suite --config-dir my_folder explainer=mine
  bones +experiment=suite track=neural explainer=fastshap
  bones +experiment=tabular hardware=parallel resume=true
  bones report --volume 1e6 --max-error 0.02
  bones check --config-dir my_folder explainer=mine

Options (the default first):
{groups}

Settings:
  budget=128                  coalitions per instance; or 8d (per player), 2d+2, 20000rows
  instances=100               validation instances to explain (images, text: 20)
  seed=0                      the seed of the explainer
  problem_seed=0              the seed of the split, black box, background and instances
  game.index=shapley          or banzhaf; interactions: k-sii, sii, stii, fsii, bii, fbii
  game.order=null             interactions: the players in the largest terms, from 2 to 4
  game.removal=marginal       or conditional, baseline, surrogate;
                              images: drop, baseline, surrogate; text: mask, delete
  game.conditional=auto       its distribution: gaussian, copula, forest or known
  game.background=100         background rows or conditional draws, or all
  game.groups=null            tables: columns that form one player, as {{name:[a,b]}}
  game.grid=3                 images: N x N regions, or null for patches
  game.spans=10               text: N spans of words, or null for each word
  game.output=probability     or logit; margin, a booster's raw score
  game.target=predicted       or label
  game.target_class=null      or the name of one class to explain in every instance
  reference.mode=auto         or exact, sampled, none
  resume=false                true skips jobs that have a finished run
  limits.job_minutes=null     stops a job that runs for longer
  limits.expected_hours=168   rejects a phase that is expected to take longer

Flags:
  --cfg job                   print every setting and stop
  --config-dir DIR            add your own options
  --hydra-help                Hydra's other flags

Environment:
  BONES_DATA, BONES_CACHE     data and cache folders (default: your cache folder)
  MLFLOW_TRACKING_URI         where runs are stored (default: ./mlflow.db)"""

_GROUPS = ("dataset", "blackbox", "explainer", "metric", "hardware", "+experiment")
_DEFAULTS = ("monks", "mlp", "kernelshap", "auto")


def help_text() -> str:
    lines = []
    for group in _GROUPS:
        listed = ", ".join(
            sorted(built_in_options(group.lstrip("+")), key=lambda name: name not in _DEFAULTS)
        )
        lines.append(textwrap.fill(listed, 80, initial_indent=f"  {group:<13}", subsequent_indent=" " * 15))
    return _TEXT.format(groups="\n".join(lines))
