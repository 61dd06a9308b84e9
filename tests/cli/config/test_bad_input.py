"""Bad input gets one line and a non-zero status, before anything is built or recorded."""

import pytest
import torch

from tests.helpers.common import stored_runs

CASES = {
    "dataset=monk": "dataset=monk is not known. Did you mean monks?",
    "-m explainer=exact,kernalshap": "Did you mean kernelshap?",
    "metric=[l1,l3]": "metric=l3 is not known",
    "+experiment=quik": "Did you mean quick?",
    "experiment=quick": "takes a plus",
    "budgt=64": "Did you mean budget?",
    "+budgt=64": "Did you mean budget?",
    "-m seed=0,1 +budgt=64": "Did you mean budget?",
    "+budget=64": "without the plus",
    "game.removl=baseline": "Did you mean removal?",
    "+game.removl=baseline": "Did you mean removal?",
    "++hardware.thread=1": "Did you mean threads?",
    "explainer=fastshap explainer.step=3": "Did you mean steps?",
    "explainer=fastshap +explainer.step=3": "Did you mean steps?",
    "-m explainer=fastshap,exact explainer.steps=3": "not a setting of explainer=exact",
    "+explainer.n_samples=3": "explainer.n_samples is not a setting",
    "+blackbox.droput=0": "Did you mean dropout?",
    "game.removal=mine.Rule": "game.removal={_target_:module.Class}",
    "game.output._target_=mine.Output": "+game.output._target_=VALUE",
    "+metric.l1.root=true": "metric.l1.root is not a setting",
    "game.output=logits": "Did you mean logit?",
    "game=baseline": "game",
    "~budget": "budget is required",
    "budget=11": "Use budget=12 or more",
    "explainer=permutation budget=11": "Use budget=12 or more",
    "explainer=unbiased_kernelshap budget=3": "Use budget=4 or more",
    "explainer=monte_carlo game.removal=baseline budget=11": "Use budget=12 or more",
    "budget=many": "budget must be a whole number",
    "budget=${nothing}": "Cannot resolve budget",
    "seed=-1": "seed must be a whole number of at least 0",
    "seed=0,1": "Add -m",
    "instances=131": "more than the 130 validation rows",
    "instances=0": "instances must be a whole number",
    "game.background=303": "more than the 302 training rows",
    "blackbox.dropout=1": "below 1",
    "blackbox.hidden=64": "list of widths",
    "explainer=fastshap explainer.learning_rate=0": "above 0",
    "explainer=exact explainer.max_rows=1000": "Use explainer=kernelshap",
    "reference.mode=exact reference.max_rows=1000": "Use reference.mode=sampled",
    "reference.mode=sampled reference.budget=5": "reference.budget=5 is too small",
    "hardware=gpu": "needs a CUDA GPU",
    "explainer._target_=nowhere.Mine": "Cannot load explainer._target_=nowhere.Mine",
    "iu": "neither a command nor key=value",
    "dataset=(": "inner quotes",
    "--budget 64": "--budget is not a flag",
    "--config-dir nowhere": "is not a folder",
    "hardware=parallel hardware.workers=0": "hardware.workers must be a whole number",
    "hardware=slurm hardware.time=1:00:00": "hardware.time (minutes) must be a whole number",
    "+hardware.workers=2": "is a setting of hardware=parallel",
    "game.removal=drop": "is for images",
    "game.output=value": "is for regression",
    "blackbox=resnet18": "this blackbox is for images",
    "report": "has no runs in 'bones'. Make some with",
    "report --volume 100": "at least one of --max-error",
    "ui --port 70000": "--port must be",
}


def assert_refused(outcome, message, workdir, cache):
    status, out, err = outcome
    assert status == 1 and out == ""
    assert len(err.splitlines()) == 1 and message in err, err
    assert not cache.exists() and not stored_runs(workdir)


@pytest.mark.parametrize("command", CASES)
def test_bad_settings(bones, workdir, empty_cache, monkeypatch, command):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_refused(bones(*command.split()), CASES[command], workdir, empty_cache)


def test_a_corrupt_data_file(bones, workdir, empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("BONES_DATA", str(tmp_path))
    (tmp_path / "magic").mkdir()
    (tmp_path / "magic/magic04.data").write_text("<html>Not found</html>")
    assert_refused(bones("dataset=magic"), "magic04.data is corrupt", workdir, empty_cache)
