import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from bones.modalities.text.model_files import load_model
from bones.modalities.text.networks.packed import PackedClassifier
from bones.modalities.text.tokens import _UNSPACED, ID, OWNER, SPECIAL, tokenised
from bones.support.errors import BonesError
from bones.support.runtime import has_bf16
from tests.helpers.common import configured_plan, configured_problem
from tests.modalities.text.models import (
    AWKWARD,
    FAMILIES,
    brute_force,
    pipeline_of,
    reviews,
    save_model,
    save_table,
)

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {family: (folder / family, save_model(folder / family, family)) for family in FAMILIES}


def assert_equals_brute_force(problem, path, removal):
    probabilities = pipeline_of(path)
    for spans, target, full, values in zip(
        problem.plan.spans(), problem.target, problem.full, problem.reference, strict=True
    ):
        assert abs(full - probabilities("".join(spans))[target]) < 1e-5
        assert_close(values, brute_force(probabilities, spans, removal)[:, target], atol=1e-5, rtol=0)
    assert problem.reference.abs().max() > 0.01


@pytest.mark.parametrize("removal", ["mask", "delete"])
@pytest.mark.parametrize("family", FAMILIES)
def test_exact_values_equal_brute_force_through_the_pipeline(models, tmp_path, family, removal):
    texts = reviews(6) + [(AWKWARD, "positive")] * 9
    path, model = models[family]
    asked = (*save_table(tmp_path / "t.csv", texts), *model, "game.spans=4", f"game.removal={removal}")
    if (family, removal) == ("gpt2", "mask"):
        with pytest.raises(BonesError, match=r"mask token, and this one has none.*game.removal=delete"):
            configured_plan(*asked)
        assert configured_plan(*asked[:-1]).removal.name == "delete"
        return
    problem = configured_problem(*asked, "problem_seed=1")
    written = {"".join(spans) for spans in problem.plan.spans()}
    assert AWKWARD in written and len(written) > 1 and written <= {text for text, _ in texts}
    assert (problem.blackbox.network.packed is not None) == ("bert" in family)
    assert_equals_brute_force(problem, path, removal)


@pytest.fixture(scope="module")
def tokenizers(models):
    return [load_model(str(models[family][0])).tokenizer for family in ("bert", "roberta", "gpt2")]


SPACED = st.characters(categories="LMNPS").filter(lambda each: not _UNSPACED.match(each))


@given(
    st.lists(st.sampled_from(AWKWARD.split()) | st.text(SPACED, min_size=1), max_size=12),
    st.sampled_from([" ", "  ", "\n", "\u00a0", " \t"]),
    st.integers(1, 6),
)
def test_spans_are_even_runs_of_whole_words_that_own_their_tokens(tokenizers, words, space, count):
    for tokenizer in tokenizers:
        (text,) = tokenised(tokenizer, [space.join(words)], count)
        assert text.tokens[:, ID].tolist() == tokenizer(space.join(words))["input_ids"]
        assert (text.tokens[:, OWNER] == SPECIAL).sum() == tokenizer.num_special_tokens_to_add()
        if len(words) < count:
            assert not text.spans
            continue
        sizes = [len(span.split()) for span in text.spans]
        assert "".join(text.spans) == space.join(words) and sum(sizes) == len(words)
        assert len(sizes) == count and max(sizes) - min(sizes) <= 1
        for player, span in enumerate(text.spans):
            own = text.tokens[text.tokens[:, OWNER] == player, ID].tolist()
            assert own == tokenizer(span, add_special_tokens=False)["input_ids"]


def test_words_that_the_tokenizer_joins_are_one(tokenizers):
    """BERT drops this control character, at which Python splits."""
    assert tokenised(tokenizers[0], ["gre\x85at film"], 2)[0].spans == ("gre\x85at", " film")
    assert tokenised(tokenizers[0], ["un\x85expect film"], 2)[0].spans == ("un\x85expect", " film")


def test_texts_that_cannot_be_played_whole_are_counted(models, tmp_path, capsys):
    odd = ["", "  ", "这部电影没有空格", "too few words", "great " * 125, "great " * 126, "great " * 127]
    data = save_table(tmp_path / "t.csv", reviews(20) + [(text, "negative") for text in odd])
    plan = configured_plan(*data, *models["bert"][1], "game.spans=4")
    said = " ".join(capsys.readouterr().err.split())
    assert "23 of 27 texts can be drawn: 1 has fewer words than game.spans=4" in said
    assert "2 are empty, 1 is longer than the model's 128 tokens" in said
    counts = [plan.params()[f"texts_{fault}"] for fault in ("empty", "too_short", "too_long")]
    assert counts == [2, 1, 1]
    with pytest.raises(
        BonesError, match=r"No validation text can be explained.* fewer words than game.spans=200"
    ):
        configured_plan(*data, *models["bert"][1], "game.spans=200")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_longest_text_is_the_longest_that_the_model_takes(models, family):
    loaded = load_model(str(models[family][0]))
    ids = torch.tensor([[7] * loaded.most_tokens + [2]])
    assert loaded.model(ids[:, 1:]).logits.isfinite().all()
    with pytest.raises((RuntimeError, IndexError)):
        loaded.model(ids)


def test_past_twelve_spans_the_reference_is_sampled(models, tmp_path):
    data = save_table(tmp_path / "t.csv", [(f"{text} " * 4, label) for text, label in reviews(10)])
    asked = (*data, *models["bert"][1], "reference.budget=256")
    assert configured_plan(*asked, "game.spans=12").reference_mode == "exact"
    assert configured_problem(*asked, "game.spans=13").reference_l1 > 0


def test_a_fast_path_that_disagrees_is_not_taken(tiny_text, monkeypatch, capsys):
    monkeypatch.setattr(PackedClassifier, "forward", lambda *_: torch.zeros(1, 2))
    assert configured_problem(*tiny_text, "instances=1").blackbox.network.packed is None
    assert "fast path is not used" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["small beside the logits", "on masked texts only"])
def test_the_fast_path_is_judged_by_the_spread_on_what_the_game_plays(tiny_text, monkeypatch, fault):
    model = load_model(tiny_text[5].partition("=")[2])
    model.model.classifier.weight /= 100
    model.model.classifier.bias += torch.tensor([30.0, 30.0])
    model.checksums.append(fault)
    monkeypatch.setattr("bones.modalities.text.blackbox.load_model", lambda _: model)
    forward = PackedClassifier.forward

    def faulty(self, groups):
        has_mask = torch.cat([(ids == model.tokenizer.mask_token_id).any(1, keepdim=True) for ids in groups])
        error = 0.002 * (has_mask if fault == "on masked texts only" else 1) * torch.tensor([1, -1])
        return forward(self, groups) + error

    assert configured_problem(*tiny_text, "instances=4").blackbox.network.packed is not None
    monkeypatch.setattr(PackedClassifier, "forward", faulty)
    assert configured_problem(*tiny_text, "instances=4").blackbox.network.packed is None


@pytest.mark.parametrize("family", ["distilbert", "electra"])
def test_bf16_is_another_problem_with_nearly_the_same_values(models, tmp_path, monkeypatch, family):
    asked = (*save_table(tmp_path / "t.csv", reviews(10)), *models[family][1], "game.spans=4")
    if not has_bf16(torch.device("cpu")):  # Emulation gives the same numbers.
        monkeypatch.setattr("bones.models.precision.has_bf16", lambda _: True)
    precise, rounded = (configured_problem(*asked, f"blackbox.precision={each}") for each in ("fp32", "auto"))
    assert precise.id != rounded.id and rounded.blackbox.traits == {"precision": "bf16"}
    assert 0 < (precise.reference - rounded.reference).abs().max() < 0.03


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("removal", ["mask", "delete"])
def test_the_real_model_on_the_real_reviews(removal, capsys):
    asked = ("dataset=reviews", "blackbox.precision=fp32", f"game.removal={removal}", "instances=2")
    problem = configured_problem(*asked, "game.spans=6")
    assert_equals_brute_force(problem, DISTILBERT, removal)
    assert 0.85 < problem.blackbox.accuracy < 0.95
    if removal == "mask":
        whole, probabilities = configured_plan(*asked).dataset.whole, pipeline_of(DISTILBERT)
        assert "1,622 of 3,000 texts can be drawn" in capsys.readouterr().err
        ten = [each for each in (*whole.train, *whole.validation) if len(each[0].split()) == 10]
        right = sum(probabilities(text).argmax().item() == label for text, label in ten)
        assert len(ten) == 173 and round(right / len(ten), 2) == 0.87
