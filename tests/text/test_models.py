"""What `blackbox=huggingface` takes, and what it refuses."""

import json
import shutil

import pytest
import torch
import transformers
from torch.testing import assert_close

from bones.errors import BonesError
from tests.support import configured_plan, configured_problem
from tests.text.models import reviews, save_model, save_table


@pytest.fixture
def folder(tiny_text, tmp_path):
    """A copy of the tiny model, to be changed."""
    path = next(each for each in tiny_text if each.startswith("blackbox.path")).partition("=")[2]
    return shutil.copytree(path, tmp_path / "copy")


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "label2id": None, **changes}))


def test_labels_are_matched_by_name_in_any_order(tiny_text, folder, capsys):
    usual = configured_problem(*tiny_text, "instances=3")
    assert usual.blackbox.accuracy > 0.9 and "accuracy is" in capsys.readouterr().err
    assert configured_problem(*tiny_text, "instances=3", f"blackbox.path={folder}").id == usual.id
    edit_config(folder, id2label={0: "Positive", 1: "negative"})
    swapped = configured_problem(*tiny_text, "instances=3", f"blackbox.path={folder}")
    assert swapped.id != usual.id and torch.equal(swapped.target, 1 - usual.target)
    assert swapped.blackbox.accuracy == pytest.approx(1 - usual.blackbox.accuracy)
    assert "worse than guessing" in capsys.readouterr().err
    assert_close(swapped.reference, usual.reference)


def test_other_labels_are_refused_with_the_difference_or_named(tiny_text, folder, tmp_path):
    numbered = [(text, int(label == "negative")) for text, label in reviews(300)]
    asked = (*tiny_text, *save_table(tmp_path / "t.csv", numbered), "instances=1")
    with pytest.raises(
        BonesError, match=r"\(NEGATIVE, POSITIVE\), and the data 2 \(0, 1\).*blackbox.classes"
    ):
        configured_plan(*asked)
    assert configured_problem(*asked, "blackbox.classes=[1,0]").blackbox.accuracy > 0.9
    edit_config(folder, id2label={0: "LABEL_0", 1: "LABEL_1"})
    assert configured_problem(*asked, f"blackbox.path={folder}").blackbox.accuracy < 0.1
    with pytest.raises(BonesError, match=r"2 classes .* the data 3 \(negative, neutral, positive\)"):
        configured_plan(*tiny_text, *save_table(tmp_path / "t.csv", [*reviews(9), ("so so", "neutral")]))


def as_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def with_code(folder):
    (folder / "own.py").write_text("raise SystemExit('It ran.')")
    edit_config(folder, auto_map={"AutoModelForSequenceClassification": "own.Model"})


FAULTS = {
    "a pickle is never loaded": as_pickle,
    "code of its own": with_code,
    "has no tokenizer": lambda folder: (folder / "tokenizer.json").unlink(),
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "Cannot load": lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"),
    "lacks classifier.bias": lambda folder: transformers.AutoModel.from_pretrained(folder).save_pretrained(
        folder
    ),
    "multi label": lambda folder: edit_config(folder, problem_type="multi_label_classification"),
    "one score": lambda folder: save_model(folder, "distilbert", id2label={0: "score"}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_folder_that_is_no_whole_classifier_is_refused(tiny_text, folder, message):
    FAULTS[message](folder)
    with pytest.raises(BonesError, match=message):
        configured_plan(*tiny_text, f"blackbox.path={folder}")


def test_other_mistakes_name_their_cause(tiny_text, folder, monkeypatch):
    data = tiny_text[:4]
    for overrides, message in [
        ((*tiny_text, "blackbox.path=./no/such/folder"), "is no folder, and the model hub"),
        ((*tiny_text, f"blackbox.path={folder / 'config.json'}"), "is a file"),
        ((*tiny_text, "game.removal=marginal"), "On texts use one of mask, delete"),
        ((*tiny_text, "game.spans=0"), "game.spans must be a whole number"),
        ((*data, "blackbox=mlp"), "this blackbox is for tables. Try blackbox=distilbert"),
        ((*data, "blackbox=python", "blackbox.model._target_=torch.nn.Identity"), "do not work on texts"),
        (("blackbox=distilbert",), "this blackbox is for texts"),
    ]:
        with pytest.raises(BonesError, match=message):
            configured_plan(*overrides)
    monkeypatch.setattr("bones.modalities.text.model_files.find_spec", lambda _: None)
    with pytest.raises(BonesError, match="extra `text`"):
        configured_plan(*tiny_text)


def test_a_whole_copy_in_the_hubs_cache_is_used_without_the_hub(tiny_text, folder, monkeypatch):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="30KB")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(folder / "config.json"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: 1 / 0)
    asked = (*tiny_text, "blackbox.path=some/model", "instances=1")
    assert configured_problem(*asked).blackbox.accuracy > 0.9
    next(folder.glob("model-*.safetensors")).unlink()
    with pytest.raises(BonesError, match="the model hub did not give it"):
        configured_plan(*asked)
