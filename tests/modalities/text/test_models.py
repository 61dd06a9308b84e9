"""What `blackbox=huggingface` takes, and what it refuses."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from bones.modalities.text.model_files import load_model
from bones.support.errors import BonesError
from bones.support.runtime import seeded_torch
from tests.helpers.common import configured_plan, configured_problem, rng
from tests.modalities.text.models import LABELS, brute_force, pipeline_of, reviews, save_model, save_table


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
    with pytest.raises(
        BonesError, match=r"with blackbox.classes=\[1,0\] its accuracy is (0.9|1).*=\[0,1\] if"
    ):
        configured_problem(*asked, f"blackbox.path={folder}")
    assert (
        configured_problem(*asked, f"blackbox.path={folder}", "blackbox.classes=[0,1]").blackbox.accuracy
        < 0.1
    )
    edit_config(folder, id2label={0: "LABEL_1", 1: "LABEL_0"})
    assert configured_problem(*asked, f"blackbox.path={folder}").blackbox.accuracy > 0.9
    with pytest.raises(BonesError, match=r"2 classes .* the data 3 \(negative, neutral, positive\)"):
        configured_plan(*tiny_text, *save_table(tmp_path / "t.csv", [("so so", "neutral")] * 3 + reviews(9)))


def as_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def with_code(folder, **changes):
    (folder / "own.py").write_text("raise SystemExit('It ran.')")
    edit_config(folder, auto_map={"AutoModelForSequenceClassification": "own.Model"}, **changes)


def with_code_and_more_weights(folder):
    with_code(folder)
    file = folder / "model.safetensors"
    save_file(load_file(file) | {"own.weight": torch.ones(1)}, file)


def in_shards(folder):
    """Named as some publishers name them."""
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {
        name: f"model.safetensors-0000{1 + at % 2}-of-00002.safetensors" for at, name in enumerate(weights)
    }
    for file in set(files.values()):
        save_file({name: weights[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def with_tokens(folder, **tokens):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens(tokens)
    tokenizer.save_pretrained(folder)


VALID = {
    "shards": in_shards,
    "code that the library has too": with_code,
    "a spare token": lambda folder: with_tokens(folder, pad_token="<spare>"),
    "flash attention": lambda folder: edit_config(folder, attn_implementation="flash_attention_2"),
    "a kernel by its private key": lambda folder: edit_config(
        folder, _attn_implementation="flash_attention_2"
    ),
}


@pytest.mark.parametrize("form", VALID)
def test_other_forms_of_one_model_give_its_values(tiny_text, folder, form):
    VALID[form](folder)
    found = configured_problem(*tiny_text, "instances=2", f"blackbox.path={folder}")
    assert_close(found.reference, configured_problem(*tiny_text, "instances=2").reference)


def test_every_shard_is_needed_and_is_part_of_the_models_identity(tiny_text, folder):
    in_shards(folder)
    before, last = load_model(str(folder)).checksums, max(folder.glob("*.safetensors"))
    save_file({name: 2 * tensor for name, tensor in load_file(last).items()}, last)
    assert load_model(str(folder)).checksums != before
    last.unlink()
    with pytest.raises(BonesError, match=f"has no {last.name}"):
        load_model(str(folder))


def test_a_mask_token_without_an_embedding_is_no_mask_token(tiny_text, folder):
    with_tokens(folder, mask_token="<spare>")
    assert configured_plan(*tiny_text, f"blackbox.path={folder}").removal.name == "delete"


def test_a_composite_model_takes_batches_and_tells_its_length(tmp_path):
    data = save_table(tmp_path / "t.csv", reviews(10))
    model = save_model(tmp_path / "m", "gpt2")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 310, "num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": 99}
    text |= {"pad_token_id": None, "initializer_range": 0.3}
    vision = {"image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=sizes | text, vision_config=sizes | vision, mm_tokens_per_image=4, **LABELS
    )
    with seeded_torch(rng(0)):
        transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path / "m")
    problem = configured_problem(*data, *model, "game.spans=3", "instances=1")
    expected = brute_force(pipeline_of(tmp_path / "m"), problem.plan.spans()[0], "delete")
    assert_close(problem.reference[0], expected[:, problem.target[0]], atol=1e-5, rtol=0)
    assert problem.plan.recipe.loaded.most_tokens == 99


FAULTS = {
    "a pickle is never loaded": as_pickle,
    "code of its own": lambda folder: with_code(folder, architectures=["Model"]),
    "needs code": with_code_and_more_weights,
    "in pytorch_model.bin, and a pickle": lambda folder: edit_config(
        folder, transformers_weights="pytorch_model.bin"
    ),
    "has the token 'today', which is number": lambda folder: with_tokens(folder, sep_token="today"),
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
        ((*tiny_text, "blackbox.path=./no/such/folder"), "is not a folder, and the download"),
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
    with pytest.raises(BonesError, match="the download from the model hub failed"):
        configured_plan(*asked)
