"""The library passes a call's inputs to the modality that recognises them."""

import numpy as np
import pytest
import torch

import bones
from bones import modalities
from bones.models.output import Output
from bones.problem.removal import Removal

PLAYLIST = {
    "__init__.py": "",
    "plan.py": "from bones.modalities.plain.plan import PLAN",
    "call.py": """
import torch

from bones.games.players import Players
from bones.modalities.plain.functions import FunctionGames
from bones.modalities.plain.source import PlainGame
from bones.problem.call import LibraryCall, ModelInputs, PreparedCall, ResultLabels, reference_settings
from bones.problem.call import Part, Request, RowReader
from bones.problem.plan import ProblemSpec


class Playlist(PlainGame):
    modality = "playlist"


class Reader(RowReader):
    def read(self, x, target):
        first = torch.zeros(1).long()
        return Request(first, LABELS, (Part(first, first[:, None]) for _ in [x]))


LABELS = ResultLabels(index=["playlist"])


def prepare(inputs):
    songs = tuple(sorted(inputs.x))

    def value(coalitions):
        return [inputs.model({song for song, kept in zip(songs, row) if kept}) for row in coalitions]

    source = Playlist(game=FunctionGames({0: value}, Players(songs)), x=torch.zeros(1, 1).long(), key=None)
    spec = ProblemSpec(source, reference=reference_settings(inputs.reference, len(songs)), use_cache=False)
    return PreparedCall(spec, LABELS, reader=lambda problem: Reader())


CALL = LibraryCall(ModelInputs, prepare, lambda inputs: isinstance(inputs.x, frozenset))
""",
}


def enjoyment(songs):
    """A unanimity game of a and b, plus an additive term for c."""
    return 4.0 * ({"a", "b"} <= songs) + 1.0 * ("c" in songs)


def test_a_modality_that_is_added_as_a_folder_gets_explain_and_compare(tmp_path, monkeypatch, forget_modules):
    songs = frozenset("abc")
    with pytest.raises(bones.BonesError, match="x must have the shape"):
        bones.explain(enjoyment, songs)

    (tmp_path / "more/playlist").mkdir(parents=True)
    for name, text in PLAYLIST.items():
        (tmp_path / "more/playlist" / name).write_text(text)
    monkeypatch.setattr(modalities, "__path__", [*modalities.__path__, str(tmp_path / "more")])
    for explainer in ("auto", "exact", "kernelshap"):
        values = bones.explain(enjoyment, songs, explainer=explainer).values
        assert values.loc["playlist"].to_dict() == pytest.approx({"a": 2, "b": 2, "c": 1})
    assert bones.compare(enjoyment, songs, None, ["kernelshap"]).scores["l1"].item() < 1e-9
    with pytest.raises(bones.BonesError, match="cannot compute Banzhaf values for this kind of input"):
        bones.explain(enjoyment, songs, index="banzhaf")
    assert bones.explain(lambda rows: rows[:, 0], [[3, 1]], [[1, 1]]).values.to_numpy().tolist() == [[2, 0]]


@pytest.mark.parametrize("background", [["blue", "cat.png"], [["blue", "cat.png"]]])
def test_a_row_of_strings_is_still_a_table(background):
    def is_red(rows):
        return 1.5 * (np.asarray(rows)[:, 0] == "red")

    assert bones.explain(is_red, ["red", "dog.png"], background).array.tolist() == [1.5, 0]


def test_a_table_without_a_background_asks_for_one():
    with pytest.raises(bones.BonesError, match=r"background must have the shape .* a sample of your data"):
        bones.explain(lambda rows: rows[:, 0], np.ones((2, 3)))


@pytest.mark.parametrize("attribute", ["family", "estimand"])
def test_an_explainers_class_attributes_are_validated_as_on_the_command_line(attribute):
    mine = type("Mine", (bones.Explainer,), {attribute: "other", "explain": None})()
    with pytest.raises(bones.BonesError, match=f"Mine.{attribute}=other is not known"):
        bones.explain(lambda rows: rows[:, 0], [[1, 2]], [[0, 0]], mine)


class Squared(Output):
    base = "value"

    def transform(self, values):
        return values**2


class Ones(Removal):
    def impute(self, x, keep, component):
        return torch.ones_like(x)


@pytest.mark.parametrize("explainer", ["auto", "exact", "rowwise"])
def test_a_users_output_and_removal_rule_define_the_game(explainer):
    """The values of {}, {0}, {1} and {0, 1} are (1 + 1)², (2 + 1)², (1 + 4)² and (2 + 4)²."""
    options = {"output": Squared(), "removal": Ones()}
    found = bones.explain(lambda rows: rows.sum(1), [[2, 4]], [[0, 0]], explainer, **options)
    assert found.array[0] == pytest.approx([(5 + 11) / 2, (21 + 27) / 2]) and found.output == "Squared"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": Squared}, "an instance of a bones.Output"),
        ({"output": type("Odd", (Squared,), {"base": "odds"})()}, "Odd.base=odds is not known"),
        ({"output": Squared(), "returns": "logits"}, "for regression"),
        ({"removal": "ones"}, "must be an instance of a bones.Removal"),
    ],
)
def test_an_output_or_a_rule_that_cannot_work_is_refused(options, message):
    with pytest.raises(bones.BonesError, match=message):
        bones.explain(lambda rows: rows.sum(1), [[2, 4]], [[0, 0]], **options)
