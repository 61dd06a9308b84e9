import pytest
from torch.testing import assert_close

from bones.problem.model_plan import class_index
from bones.support.errors import BonesError
from tests.helpers.common import (
    configured_plan,
    configured_problem,
    marginal_shapley,
    rng,
    stored_arrays,
    stored_runs,
)
from tests.helpers.pictures import TINY_VIT

BRIEF = ("blackbox.steps=30", "instances=8", "game.background=5")


def test_every_instance_explains_the_named_class():
    usual, named = configured_problem(*BRIEF), configured_problem(*BRIEF, "game.target_class=positive")
    assert set(usual.target.tolist()) == {0, 1} and named.id != usual.id
    network = named.blackbox.network
    expected = marginal_shapley(lambda rows: network(rows).softmax(1), named.x, named.plan.background)
    assert_close(named.reference, expected[..., 1], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("classes", "spelling"),
    [
        (["2", "1", "10"], "1"),
        (["0", "1"], "0"),
        (["True", "False"], "False"),
        (["0.5", "1.5"], "1.50"),
    ],
)
def test_names_that_hydra_reads_as_numbers_or_booleans(tmp_path, classes, spelling):
    lines = [f"{rng(n).random()},{rng(n + 99).random()},{classes[n % len(classes)]}" for n in range(60)]
    (path := tmp_path / "own.csv").write_text("\n".join(["a,b,y", *lines]))
    plan = configured_plan(
        "dataset=csv", f"dataset.path={path}", "dataset.target=y", f"game.target_class={spelling}"
    )
    assert plan.describe_game()[-1] == f"class {spelling.replace('1.50', '1.5')}"


def test_a_lost_spelling_is_never_guessed_and_a_number_is_never_a_place():
    assert [class_index(name, ["1.1", "1.10"]) for name in ("1.1", "1.10")] == [0, 1]
    assert class_index(True, ["1", "no", "yes"]) == 2 and class_index(1, ["True", "1"]) == 1
    assert class_index("TRUE", ["False", "True"]) == 1
    assert class_index(2**62 + 1, [str(2**62), str(2**62 + 1)]) == 1
    with pytest.raises(BonesError, match=r"could be 1\.1 or 1\.10\. Quote"):
        class_index(1.1, ["1.1", "1.10"])
    with pytest.raises(BonesError, match="Choices: default, paid"):
        class_index(1, ["paid", "default"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("game.target_class=positive game.target=label", "Leave one of them out"),
        ("game.target_class=0 game.target=label", "Leave one of them out"),
        ("game.target_class=Positive", "Did you mean positive"),
        ("game.target_class=[positive]", "must be the name of one class"),
        ("game.target_class=target dataset=independent", "is for classification"),
        ("game.target_class=0 dataset=unanimity", "has no classes"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(BonesError, match=message):
        configured_plan(*overrides.split())


def test_images_explain_the_named_folder(squares):
    problem = configured_problem(*squares, *TINY_VIT, "reference.mode=none", "game.target_class=red")
    assert_close(
        problem.full, problem.blackbox.model("probability")(problem.x)[:, 2].double(), atol=1e-5, rtol=0
    )
    assert problem.plan.describe_game()[-1] == "class red"


def test_a_sweep_over_classes_and_a_rerun_of_a_configuration_without_the_key(bones, workdir):
    assert bones("-m", *BRIEF, "explainer=exact", "game.target_class=negative,positive")[0] == 0
    negative, positive = stored_runs(workdir)
    assert "probability, class positive, 8 instances" in positive.data.tags["problem"]
    values = [stored_arrays(workdir, run)["values"] for run in (negative, positive)]
    assert values[0] == pytest.approx(-values[1], abs=1e-6)

    saved = workdir / "mlartifacts" / negative.info.run_id / "artifacts/config.yaml"
    saved.write_text(saved.read_text().replace("  target_class: negative\n", ""))
    bones("rerun", negative.info.run_id, "game.target_class=positive")
    assert stored_runs(workdir)[-1].data.tags["problem_id"] == positive.data.tags["problem_id"]
