"""An imported configuration must not choose what runs, or what is read or fetched."""

import shlex

import pytest
from omegaconf import OmegaConf

from bones.cli.config.folders import compose_config, options_of
from bones.cli.config.imported import require_named
from bones.support.discovery import BUILT_IN
from bones.support.errors import BonesError
from bones.tracking.migrate import migrate_config
from tests.helpers.common import settings, stored_runs
from tests.tracking.sharing.exports import made_up, members_of, write_zip

PLANTED = "from pathlib import Path\n\nPath('ran').touch()\n"
CENSUS, WBC = (OmegaConf.load(BUILT_IN / f"dataset/{name}.yaml") for name in ("census", "wbc"))


@pytest.fixture(scope="module")
def usual():
    return settings("instances=3")


def asked_for(config, overrides=(), explainer="kernelshap"):
    """The overrides that a rerun asks the user to give."""
    try:
        require_named(OmegaConf.merge(config, OmegaConf.from_dotlist(list(overrides))), overrides, explainer)
    except BonesError as error:
        return shlex.split(str(error).partition(": add ")[2])
    return []


@pytest.mark.parametrize(
    "chosen",
    [
        ["dataset=census", "blackbox=gbt", "explainer=shapiq", "metric=[nmse,precision_at_k]"],
        ["dataset=pet", "blackbox=vit_base", "explainer=fastshap"],
        ["dataset=vit_game", "explainer=exact"],
    ],
)
def test_built_in_options_need_no_naming(chosen):
    explainer = next(each for each in chosen if each.startswith("explainer=")).partition("=")[2]
    assert asked_for(compose_config(chosen, None), explainer=explainer) == []


def test_every_built_in_explainer_passes_under_its_own_name_alone():
    for option in options_of("explainer", BUILT_IN):
        config = {"explainer": OmegaConf.load(BUILT_IN / f"explainer/{option}.yaml")}
        assert asked_for(config, explainer=option) == []
    assert asked_for({"explainer": {"_target_": "bones.builtin.Random"}}, explainer="exact")


def test_a_target_of_an_earlier_release_is_built_in():
    assert asked_for(migrate_config({"blackbox": {"_target_": "bones.blackboxes.mlp.MLP"}})) == []


@pytest.mark.parametrize(
    "setting",
    [
        "explainer._target_=planted.Mine",
        "dataset._target_=bones.support.download.fetch",
        "dataset._target_=bones.builtin.Random",
        "metric.l1._target_=planted.Mine",
        "blackbox.model._target_=bones.builtin.MLP",
        'blackbox.hidden=[[{"_target_":"planted.Mine"}]]',
        'explainer._args_=["a"]',
        "explainer._recursive_=false",
        "dataset.path=loans.csv",
        "dataset.url=http://127.0.0.1:1/a.csv",
        "explainer.encoder_path=weights",
        "explainer.weights=~/my weights",
        "explainer.weights=weights.pkl",
        "blackbox.repository=stranger",
        "blackbox.options.pretrained=true",
    ],
)
def test_anything_else_must_be_named_and_then_passes(usual, setting):
    config = OmegaConf.merge(usual, OmegaConf.from_dotlist([setting]))
    assert asked_for(config) == [setting] and asked_for(config, [setting]) == []


def test_a_dataset_cannot_borrow_anothers_address():
    assert len(asked_for({"dataset": {**WBC, "_target_": CENSUS["_target_"]}})) == 2


def test_naming_a_section_does_not_vouch_for_the_keys_that_stay_in_it():
    config = {"explainer": {"_target_": "a.A", "inner": {"_target_": "b.B"}}}
    assert asked_for(config, ["explainer={_target_: a.A}"]) == ["explainer.inner._target_=b.B"]


def test_a_rerun_loads_foreign_code_only_once_it_is_named(bones, workdir, usual, monkeypatch, forget_modules):
    monkeypatch.setenv("HUSH", "hushed")
    (workdir / "planted.py").write_text(PLANTED)
    changes = [{"explainer": {"_target_": each}} for each in ("planted.Mine", "${oc.env:HUSH}")]
    changes += [{"blackbox": {"hidden": ["${oc.create:{_target_: planted.Mine}}"]}}]
    configs = (OmegaConf.to_yaml(OmegaConf.merge(usual, each)) for each in changes)
    write_zip(workdir / "theirs.bones", members_of(*(made_up("a", 1) | {"config": each} for each in configs)))
    assert bones("import", "theirs.bones")[0] == 0
    named, *hidden = (
        run.info.run_id for run in sorted(stored_runs(workdir), key=lambda run: run.data.tags["imported"])
    )
    assert "add explainer._target_=planted.Mine\n" in bones("rerun", named)[2]
    for run_id in hidden:
        status, _, err = bones("rerun", run_id)
        assert status == 1 and "holds ${...}" in err and "hushed" not in err
    assert not (workdir / "ran").exists()
    assert "which has no Mine" in bones("rerun", named, "explainer._target_=planted.Mine")[2]
    assert (workdir / "ran").exists()
