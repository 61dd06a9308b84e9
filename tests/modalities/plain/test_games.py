"""Unanimity games, tables of values and Python functions."""

import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import bones as library
from bones.games.game import Game
from bones.modalities.plain import value_tables
from bones.modalities.plain.unanimity import Unanimity
from bones.modalities.plain.value_tables import read_value_table
from bones.support.errors import BonesError
from tests.helpers.common import (
    configured_plan,
    configured_problem,
    rng,
    stored_arrays,
    stored_runs,
    table_shapley,
)

COALITIONS = np.arange(16)[:, None] >> np.arange(4) & 1 == 1
VALUES = rng().normal(size=16)
FAMILIES = {
    "sentiment": (30, 14),
    "vit": (30, 16),
    "resnet": (30, 14),
    "valuation": (10, 15),
    "selection": (30, 12),
}


@given(st.integers(1, 7), st.integers(1, 12), st.integers(1, 9), st.integers(0, 100))
def test_unanimitys_closed_form_is_its_enumeration(players, terms, max_order, seed):
    source = Unanimity(players, terms, max_order, games=3).load(rng(seed))
    game, keep = source.game, rng(seed).random((3, 5, players)) < 0.7
    assert_close(game.shapley_values(source.x), Game.shapley_values(game, source.x))
    assert max(len(set(term)) for term in game.members.flatten(0, 1).tolist()) <= max_order
    expected = [
        [
            sum(weight for term, weight in zip(members, weights, strict=True) if row[term].all())
            for row in rows
        ]
        for rows, members, weights in zip(keep, game.members.numpy(), game.weights.numpy(), strict=True)
    ]
    assert game(source.x, torch.from_numpy(keep))[..., 0].numpy() == pytest.approx(np.array(expected, float))


def test_a_thousand_players_and_more(bones, workdir):
    """A permutation and its reverse are exact for terms of at most two players."""
    game = ("dataset=unanimity", "dataset.players=1100", "dataset.max_order=2", "instances=2", "metric=nmse")
    assert bones("-m", *game, "budget=2d", "explainer=permutation,exact,fastshap,tree_shap")[0] == 0
    sampled, exact, *skipped = stored_runs(workdir)
    assert sampled.data.params["reference_kind"] == "exact" and sampled.data.params["budget"] == "2200"
    assert sampled.data.metrics["nmse"] < 1e-20 and exact.data.metrics["nmse"] == 0
    assert len(skipped) == 2 and all(" none" in run.data.tags["skipped"] for run in skipped)
    assert bones("rerun", sampled.info.run_id)[0] == 0


@pytest.mark.real_data
@pytest.mark.parametrize("family", FAMILIES)
def test_the_stored_families(family, real_data):
    plan, problem = (
        configured_plan(f"dataset={family}_game"),
        configured_problem(f"dataset={family}_game", "instances=2"),
    )
    assert (len(plan.x), len(plan.players)) == FAMILIES[family] and plan.source.names[1].endswith("_2.npz")
    with np.load(real_data / "games" / plan.spec.source.family / plan.source.names[1]) as stored:
        members, values = stored["coalitions"], stored["values"]
    by_size = [members.sum(1) == size for size in range(members.shape[1] + 1)]
    first, second = (
        np.mean([values[size & members[:, player]].mean() for size in by_size[1:]])
        - np.mean([values[size & ~members[:, player]].mean() for size in by_size[:-1]])
        for player in (0, -1)
    )
    assert problem.reference[1, [0, -1]].tolist() == pytest.approx([first, second])


def test_a_family_is_downloaded_and_checked(tmp_path, monkeypatch):
    (remote := tmp_path / "remote/Toy/4").mkdir(parents=True)
    np.savez(remote / "size=4_1.npz", coalitions=COALITIONS, values=VALUES)
    checksum = hashlib.sha256((remote / "size=4_1.npz").read_bytes()).hexdigest()
    (tmp_path / "checksums.txt").write_text(f"{checksum}  Toy/4/size=4_1.npz\n")
    monkeypatch.setattr(value_tables, "files", lambda _: tmp_path)
    monkeypatch.setenv("BONES_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "remote")
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        games = value_tables.PublishedGames("Toy/4", f"http://127.0.0.1:{server.server_port}")
        try:
            assert games.load(rng()).game.tables[0].tolist() == VALUES.tolist()
        finally:
            server.shutdown()
    np.savez(tmp_path / "data/games/Toy/4/size=4_1.npz", coalitions=COALITIONS, values=-VALUES)
    with pytest.raises(BonesError, match=r"size=4_1\.npz is corrupt"):
        games.load(rng())


@given(st.integers(0, 100), st.sampled_from([bool, np.uint8, np.int64, float]), st.booleans())
def test_coalitions_come_in_any_order_and_type(tmp_path_factory, seed, kind, is_column):
    order, path = rng(seed).permutation(16), tmp_path_factory.getbasetemp() / "shuffled.npz"
    values = VALUES[order, None] if is_column else VALUES[order]
    np.savez_compressed(path, coalitions=np.asfortranarray(COALITIONS[order].astype(kind)), values=values)
    assert read_value_table(path).tolist() == VALUES.tolist()


def test_a_users_folder(bones, workdir):
    (folder := workdir / "my games").mkdir()
    for number, name in enumerate(["game_2.npz", "game_10.NPZ"]):
        with (folder / name).open("wb") as file:
            np.savez(file, coalitions=COALITIONS[::-1], values=(number + 1) * VALUES[::-1], n_players=4)
    (folder / "._game_2.npz").write_text("left by macOS")
    (folder / "notes.txt").write_text("no game")
    job = ("dataset=value_tables", "dataset.path=my games")
    assert bones(*job)[0] == 0
    (run,) = stored_runs(workdir)
    arrays, truth = stored_arrays(workdir, run), table_shapley(torch.from_numpy(VALUES)).numpy()
    assert arrays["games"].tolist() == ["game_2.npz", "game_10.NPZ"] and run.data.tags["data"] == "my games"
    assert arrays["reference"] == pytest.approx(np.stack([truth, 2 * truth])) == arrays["values"]
    np.savez(folder / "game_3.npz", coalitions=COALITIONS[:8, :3], values=VALUES[:8])
    assert "game_3.npz has 3 players, and game_2.npz has 4" in bones(*job)[2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coalitions": np.delete(COALITIONS, 5, 0), "values": VALUES[1:]}, r"coalition \{0, 2\} is missing"),
        ({"coalitions": COALITIONS[[*range(16), 3]], "values": np.ones(17)}, r"\{0, 1\} is repeated"),
        (
            {"coalitions": COALITIONS[[0, 0, *range(2, 16)]]},
            r"\{\} is repeated; the coalition \{0\} is missing",
        ),
        ({"values": np.where(np.arange(16) == 8, np.nan, VALUES)}, r"\{3\} is without a finite value"),
        ({"values": np.where(np.arange(16) > 7, np.inf, VALUES)}, "finite value, and 7 more likewise"),
        ({"values": VALUES.astype(object)}, "loads no pickles"),
        ({"values": VALUES.astype(str)}, "real numbers"),
        ({"values": VALUES + 1j}, "real numbers"),
        ({"values": None, "worth": VALUES}, "no array named values, only coalitions, worth"),
        ({"coalitions": COALITIONS.T}, "must have the shapes"),
        ({"coalitions": 2 * COALITIONS - 1}, "only true and false"),
        ({"coalitions": np.ones((16, 60), bool)}, "60 players exceed the limit of 22"),
        ({"n_players": 5}, "n_players is 5"),
    ],
)
def test_a_bad_table_is_refused_by_file(tmp_path, changes, message):
    np.savez(tmp_path / "good.npz", coalitions=COALITIONS, values=VALUES)
    arrays = {"coalitions": COALITIONS, "values": VALUES} | changes
    np.savez(tmp_path / "other.npz", **{name: each for name, each in arrays.items() if each is not None})
    with pytest.raises(BonesError, match=rf"other\.npz: .*{message}"):
        configured_plan("dataset=value_tables", f"dataset.path='{tmp_path}'")


def test_a_damaged_file_and_one_that_claims_to_be_huge(tmp_path):
    np.savez(path := tmp_path / "game.npz", coalitions=COALITIONS, values=VALUES)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(BonesError, match=r"game\.npz: it is truncated"):
        read_value_table(path)
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("coalitions.npy", "values.npy"):
            archive.writestr(name, header.getvalue())
    with pytest.raises(BonesError, match=r"game\.npz: it cannot be read"):
        read_value_table(path)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("blackbox=gbt", "has no black box"),
        ("instances=101", "more than the 100 games"),
        ("game.output=logit", "does not apply"),
        ("game.removal=baseline", "no choice of removal"),
        ("dataset.players=10001", "exceeds the limit"),
        ("dataset.terms=1000000000", "may be at most"),
        ("dataset.max_order=0", "whole number of at least 1"),
    ],
)
def test_settings_that_a_plain_game_cannot_have(override, message):
    with pytest.raises(BonesError, match=message):
        configured_plan("dataset=unanimity", override)


def tabulated(keep):
    return VALUES[keep @ 2 ** np.arange(4)]


def test_functions_are_scored_against_their_exact_values():
    def spoils_its_input(keep):
        values = tabulated(keep)
        keep[:] = False
        return torch.from_numpy(-values)[:, None]

    games = {"plain": tabulated, "negated": spoils_its_input}
    found = library.compare_games(
        games, list("abcd"), ["kernelshap", "permutation", "deepshap", "amortized"], budget=16
    )
    truth = table_shapley(torch.from_numpy(VALUES)).numpy()
    pd.testing.assert_frame_equal(
        found.reference.values, pd.DataFrame([truth, -truth], list(games), list("abcd"))
    )
    assert found.scores["l1"].iloc[0] < 1e-9 < found.scores.loc["permutation", "l1"]
    assert list(found.skipped) == ["deepshap", "amortized"]


def test_shapiqs_games_are_such_functions():
    import shapiq

    class Quadratic(shapiq.Game):
        def value_function(self, coalitions):
            return (coalitions @ np.arange(1.0, 41)) ** 2

    game, known = Quadratic(40, normalize=False), np.arange(1.0, 41) * 820
    found = library.compare_games(
        [game], 40, ["leverage_shap", "monte_carlo"], budget="8d", reference=[known], metrics=["nmse"]
    )
    assert found.scores.loc["leverage_shap", "nmse"] < 1e-20 < found.scores.loc["monte_carlo", "nmse"]
    sampled = library.compare_games(game, 40, ["random"]).reference.values.to_numpy()
    assert sampled[0] == pytest.approx(known)
    with pytest.raises(BonesError, match="has 40 players, not 39"):
        library.compare_games(game, 39, ["random"])


def test_known_values_are_matched_by_their_labels():
    games = {"plus": tabulated, "minus": lambda coalitions: -tabulated(coalitions)}
    truth = table_shapley(torch.from_numpy(VALUES)).numpy()
    known = pd.DataFrame([truth, -truth], list(games), list("abcd"))
    found = library.compare_games(games, list("abcd"), ["exact"], reference=known.iloc[::-1, ::-1])
    pd.testing.assert_frame_equal(found.reference.values, known)
    found = library.compare_games(tabulated, list("abcd"), ["exact"], reference=known.iloc[0, ::-1])
    assert found.scores.loc["exact", "l1"] < 1e-12
    with pytest.raises(BonesError, match="reference has the games plus, other"):
        library.compare_games(games, list("abcd"), ["exact"], reference=known.rename({"minus": "other"}))


def test_known_values_that_do_not_add_up_are_refused():
    with pytest.raises(BonesError, match="Shapley values add up to that"):
        library.compare_games(tabulated, 4, ["random"], reference=np.ones(4))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"games": []}, "games is empty"),
        ({"games": [VALUES]}, "Game 0 is a ndarray, not a function"),
        ({"games": [tabulated, lambda keep: keep.sum()]}, r"Game 1 returned the shape \[\]"),
        (
            {"games": {"odd": lambda keep: np.where(keep.sum(1) == 1, np.nan, 0)}},
            r"'odd' returned nan for .* \{0\}",
        ),
        ({"games": lambda keep: keep[:, 9]}, "Game 0 failed on coalitions .* IndexError"),
        ({"games": lambda keep, draw=rng(): draw.random(len(keep))}, "from call to call"),  # noqa: B008
        ({"players": 0}, "players must be a whole number"),
        ({"players": list("aabc")}, "all different"),
        ({"reference": "exakt"}, "Did you mean exact"),
        ({"reference": np.ones((2, 4))}, r"not \[games, terms\]"),
        ({"reference": [[1, 2, 3, np.nan]]}, "NaN"),
        ({"players": 60, "reference": "exact"}, "over the limit"),
    ],
)
def test_bad_arguments_of_compare_games(changes, message):
    with pytest.raises(BonesError, match=message):
        library.compare_games(**{"games": [tabulated], "players": 4, "explainers": ["kernelshap"]} | changes)
