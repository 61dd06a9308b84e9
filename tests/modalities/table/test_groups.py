"""Several columns as one player."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import bones as library
from bones.games.game import of_class
from bones.games.marginal.evaluators import marginal_game
from bones.games.marginal.game import MarginalGame
from bones.games.marginal.perceptron import PerceptronGame
from bones.modalities.table.plan import table_players
from bones.models.model import Model
from bones.models.networks.tables import ColumnEncoder
from tests.helpers.common import (
    ROOT,
    TABLE_ESTIMATORS,
    configured_explainer,
    configured_problem,
    marginal_value,
    normal,
    perceptron,
    shapley_by_definition,
    stored_arrays,
    stored_runs,
)
from tests.helpers.pictures import TINY_VIT

SHAPES = "game.groups={shapes:[head_shape,body_shape],extras %:[has_tie,holding]}"


def brute_force(model, x, background, groups):
    """[B, d, C], for a list of each player's columns."""

    def value(row, coalition):
        return marginal_value(
            model, row, background, [column for each in coalition for column in groups[each]]
        )

    return torch.stack([shapley_by_definition(lambda s, row=row: value(row, s), len(groups)) for row in x])


@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=9), st.integers(0, 999), st.booleans(), st.integers(2, 3)
)
def test_every_path_equals_brute_force_over_the_groups(owners, seed, is_encoded, classes):
    groups = [[at for at, each in enumerate(owners) if each == owner] for owner in dict.fromkeys(owners)]
    players = table_players(
        list(map(str, range(len(owners)))), {f"g{n}": each for n, each in enumerate(groups)}
    )
    x, background = normal(2, len(owners), seed=seed).round(), normal(5, len(owners), seed=seed + 1).round()
    first = nn.Identity()
    if is_encoded:
        background[0, -1] = x[0, -1] = torch.nan
        first = ColumnEncoder(background, [at % 2 == 1 for at in range(len(owners))])
    network = perceptron(first(x).shape[1], 8, 8, classes, seed=seed, gain=1.5)
    model = Model(nn.Sequential(first, network.float() if is_encoded else network))
    fast, general = (
        marginal_game(model, background, 64, players),
        MarginalGame(model, background, 64, players),
    )
    assert type(fast) is PerceptronGame
    keep, index = normal(2, 7, len(groups), seed=seed) > 0, torch.arange(14).view(2, 7) % 5
    for game in (fast, general):
        assert_close(game.shapley_values(x), brute_force(model, x, background, groups), atol=2e-6, rtol=0)
        assert game.meter.rows == game.exact_rows(x)
        kept = [column for player in keep[1, 3].nonzero()[:, 0] for column in groups[player]]
        assert_close(game(x, keep)[1, 3], marginal_value(model, x[1], background, kept), atol=2e-6, rtol=0)
        found = game.component(x, keep, index)[1, 3]
        assert_close(found, marginal_value(model, x[1], background[:1], kept), atol=2e-6, rtol=0)


GROUPS = {"ends": [0, 6], "middle": ["x2", "x3", "x5"]}
BRIEF = {
    "steps": 200,
    "surrogate_steps": 200,
    "batch_size": 64,
    "pairs": 8,
    "width": 32,
    "labelled_rows": 1024,
}


@pytest.mark.parametrize("option", TABLE_ESTIMATORS)
def test_every_explainer_plays_them(option):
    network, x, train = perceptron(7, 16, 2, gain=1), normal(6, 7), normal(400, 7, seed=1)
    explainer = configured_explainer(option, **BRIEF, learning_rate=0.01)
    options = {"groups": GROUPS, "train": train, "budget": 1024, "output": "probability"}
    found = library.explain(network, x, train[:100], explainer, **options)
    truth = of_class(brute_force(Model(network), x, train[:100], [[0, 6], [1], [2, 3, 5], [4]]), found.target)
    assert list(found.values) == ["ends", "x1", "middle", "x4"]
    error = abs(found.values.to_numpy() - truth.numpy()).sum() / truth.abs().sum()
    assert error < (0.2 if explainer.estimand == "game" else 0.4)


@pytest.mark.parametrize("option", ["deepshap", "gradient_shap"])
def test_a_white_box_sums_over_a_group(option):
    given = perceptron(7, 16, 2), normal(3, 7), normal(9, 7, seed=1), option
    apart, together = (
        library.explain(*given, budget=8).values,
        library.explain(*given, budget=8, groups=GROUPS).values,
    )
    assert together["middle"].to_numpy() == pytest.approx(apart[["x2", "x3", "x5"]].sum(axis=1).to_numpy())


@pytest.mark.parametrize("option", ["kernelshap", "fastshap", "amortized"])
def test_one_hot_columns_never_reach_the_model_in_a_mix_that_no_row_has(option):
    table = pd.get_dummies(pd.DataFrame({"size": np.arange(30.0), "city": list("abc") * 10}))
    indicators = table.columns[1:]

    def model(rows):
        assert (rows[indicators].sum(axis=1) == 1).all()
        return rows["size"] * rows["city_a"]

    settings = {} if option == "kernelshap" else {"steps": 3}
    found = library.explain(model, table[:3], table, option, settings=settings, groups={"city": indicators})
    assert list(found.values) == ["size", "city"]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (
            "{a:[head_shap]}",
            "The group 'a' names 'head_shap', and the table has no such column. Did you mean head_shape?",
        ),
        ("{a:[holding,has_tie],b:[has_tie]}", "Column 'has_tie' is in the group 'a' and in the group 'b'"),
        ("{a:[holding,holding]}", "Column 'holding' is in the group 'a' twice"),
        ("{a:[]}", "The group 'a' is empty"),
        ("{a:null}", "The group 'a' is empty"),
        ("{holding:[has_tie,is_smiling]}", "The group 'holding' has the name of a column"),
        ("{a:[holding,\nhas_tie]}", "holds a line break"),
        ("[holding,has_tie]", "game.groups must be a mapping"),
    ],
)
def test_bad_groups_are_refused_by_name(bones, empty_cache, groups, message):
    status, _, err = bones(f"game.groups={groups}")
    assert status == 1 and message in err and len(err.splitlines()) == 1 and not empty_cache.exists()


def test_one_group_can_be_added_with_a_plus(bones):
    assert "takes a plus" in bones("game.groups.a=[holding,has_tie]")[2]
    assert "6 columns as 5 players" in bones("+game.groups.a=[holding,has_tie]", "instances=2")[1]


def test_images_have_no_columns_to_group(bones, squares):
    assert "game.groups joins a table's columns" in bones(*squares, *TINY_VIT, "game.groups={a:[r1c1]}")[2]


def test_only_the_partition_decides_the_problem():
    def identity(groups):
        return configured_problem("instances=3", f"game.groups={groups}").id

    assert (
        identity("null") == identity("{}") == identity("{tie:has_tie}") != identity("{a:[holding,has_tie]}")
    )
    assert (
        identity("{a:[holding,has_tie]}")
        == identity("{b:[has_tie,holding]}")
        != identity("{a:[is_smiling,has_tie]}")
    )


@pytest.mark.parametrize("removal", ["marginal", "baseline", "surrogate"])
def test_a_run_records_its_groups_and_can_be_run_again(bones, workdir, removal):
    status, out, _ = bones(SHAPES, f"game.removal={removal}", "game.surrogate_steps=30", "instances=4")
    (run,) = stored_runs(workdir)
    arrays = stored_arrays(workdir, run)
    assert status == 0 and "6 columns as 4 players" in out and run.data.metrics["l1"] < 1e-6
    assert arrays["players"].tolist() == ["shapes", "is_smiling", "extras %", "jacket_color"]
    assert arrays["groups"].tolist() == [0, 0, 1, 2, 3, 2] and arrays["x"].shape == (4, 6)
    assert bones("rerun", run.info.run_id)[:2] == (0, "The attributions are identical.\n")


@pytest.mark.real_data
def test_credit_in_five_groups_takes_the_fast_path_and_32_coalitions():
    """The groups are those of the manual's command, as a shell reads it."""
    text = (ROOT / "docs/configuration.md").read_text()
    command = re.search(r"^bones (dataset=credit [^`]*game.groups[^`]*)\n```", text, re.MULTILINE)[1]
    arguments = subprocess.check_output(f"printf '%s\\0' {command}", shell=True, text=True).split("\0")[:-1]
    places = [range(1), range(1, 5), range(5, 11), range(11, 17), range(17, 23)]
    problem = configured_problem(*arguments)
    assert type(problem.game) is PerceptronGame and problem.plan.exact_rows <= 20 * 100 * 32
    truth = brute_force(problem.blackbox.model("probability"), problem.x, problem.plan.background, places)
    assert_close(problem.reference, of_class(truth, problem.target), atol=1e-6, rtol=0)
