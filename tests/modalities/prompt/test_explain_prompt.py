import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import bones
from bones.modalities.prompt.language_model import LanguageModel
from bones.modalities.prompt.prompts import TEMPLATE, Prompt, sentences
from bones.support.runtime import seeded_torch
from tests.helpers.common import rng
from tests.modalities.prompt.models import (
    ANSWER,
    CHAT,
    QUESTION,
    SMOL,
    SOURCES,
    brute_force,
    language_model,
    log_probabilities,
    prompt_text,
    save_language_model,
)

MODEL, TOKENIZER = language_model()
MANY = [f"{source} ({number})" for number in range(3) for source in SOURCES][:9]


def explained(*arguments, sources=SOURCES, answer=ANSWER, **options):
    return bones.explain_prompt(MODEL, sources, QUESTION, answer, *arguments, tokenizer=TOKENIZER, **options)


def row(explanation):
    return explanation.values.to_numpy()[0]


@pytest.mark.parametrize(
    ("family", "chat", "shares"),
    [("llama", CHAT, True), ("gpt2", None, True), ("bloom", CHAT, False), ("mistral", CHAT, False)],
    ids=["llama", "gpt2", "bloom", "mistral"],
)
def test_values_equal_brute_force_whether_or_not_the_model_can_share(family, chat, shares, capsys):
    """Bloom takes no positions, and Mistral's sliding window is lost under a given mask."""
    model, tokenizer = language_model(family, chat)
    found = bones.explain_prompt(model, SOURCES, QUESTION, ANSWER, tokenizer=tokenizer)
    assert row(found) == pytest.approx(brute_force(model, tokenizer).sum(1), abs=1e-3)
    assert found.full[0] == pytest.approx(log_probabilities(model, tokenizer, SOURCES).sum().item(), abs=1e-3)
    assert ("cache is not shared" in capsys.readouterr().err) != shares
    assert (found.players, found.answer, found.output) == (tuple(SOURCES), ANSWER, "log-probability")


def test_every_way_to_give_a_model_agrees_and_leaves_it_as_it_was(tmp_path):
    save_language_model(tmp_path)
    pipeline = transformers.pipeline("text-generation", str(tmp_path), device="cpu")
    training = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attention_dropout=0.5).train()
    for model in (tmp_path, str(tmp_path), pipeline, training, (MODEL, TOKENIZER)):
        assert row(bones.explain_prompt(model, SOURCES, QUESTION, ANSWER)) == pytest.approx(row(explained()))
    named = bones.explain_prompt(MODEL, SOURCES, QUESTION, ANSWER, tokenizer=tmp_path)
    assert row(named) == pytest.approx(row(explained()))
    assert all(module.training for module in training.modules())
    assert all(each.requires_grad and each.grad is None for each in training.parameters())


def test_the_generated_answer_is_greedy_and_can_be_given_again():
    ids = TOKENIZER(prompt_text(TOKENIZER, SOURCES), return_tensors="pt").input_ids
    for _ in range(5):
        ids = torch.cat([ids, MODEL(ids).logits[:, -1:].argmax(2)], dim=1)
    found = explained(answer=None, max_new_tokens=5)
    assert found.answer == TOKENIZER.decode(ids[0, -5:], skip_special_tokens=True).strip()
    assert row(found) == pytest.approx(row(explained(answer=found.answer)))


@pytest.mark.parametrize("answer", [ANSWER, "Mara Voss 😀 naïve"])
def test_a_span_has_its_tokens_values_and_needs_no_model(answer):
    model, tokenizer = language_model()
    by_token, start = brute_force(model, tokenizer, answer=answer), len(tokenizer.tokenize("Mara"))
    found, alive = (
        bones.explain_prompt(model, SOURCES, QUESTION, answer, tokenizer=tokenizer),
        weakref.ref(model),
    )
    del model
    gc.collect()
    assert alive() is None
    for end in (9, 11):
        count = len(tokenizer.tokenize(answer[:end]))
        assert row(found.span(5, end)) == pytest.approx(by_token[:, start:count].sum(1), abs=1e-3)
    assert row(found.span("Mara").span("Voss")) == pytest.approx(row(found.span(5, 9)))
    assert row(found.span(answer)) == pytest.approx(row(found))


def test_a_spans_positions_count_the_white_space_of_the_given_answer():
    found = explained(answer=(answer := f"\n\n {ANSWER} "))
    assert found.answer == answer and row(found) == pytest.approx(row(explained()))
    start = answer.index("Voss")
    assert row(found.span(start, start + 4)) == pytest.approx(row(explained().span("Voss")))
    with pytest.raises(bones.BonesError, match="only the white space"):
        found.span(0, 3)


def test_a_masked_language_model_is_refused():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "initializer_range": 0.5}
    with seeded_torch(rng()):
        model = transformers.BertLMHeadModel(transformers.BertConfig(vocab_size=len(TOKENIZER), **sizes))
    with pytest.raises(bones.BonesError, match="looks at later tokens"):
        bones.explain_prompt(model, SOURCES, QUESTION, ANSWER, tokenizer=TOKENIZER)


@pytest.mark.parametrize(
    ("explainer", "budget", "method"),
    [("auto", 200, "odd_gp"), ("kernelshap", 200, "kernelshap"), ("context_cite", None, "context_cite")],
)
def test_a_span_of_a_sampled_explanation_needs_no_model_either(explainer, budget, method, capsys):
    index = "banzhaf" if explainer == "context_cite" else "shapley"
    exact, found = (
        explained(each, sources=MANY, budget=b, index=index)
        for each, b in (("exact", None), (explainer, budget))
    )
    with MODEL.register_forward_pre_hook(lambda *_: pytest.fail("The model ran again.")):
        capsys.readouterr()
        truth, span = row(exact.span("Voss")), found.span("Voss")
    assert span.method == method and np.abs(row(span) - truth).sum() < 0.9 * np.abs(truth).sum()
    if explainer == "auto":
        assert "may be off by" in capsys.readouterr().err
        assert (np.abs(row(span) - truth) < 1.96 * span.standard_errors.to_numpy()).mean() > 0.85


def test_a_function_scores_the_kept_sources():
    calls = []

    def score(sources, question, answer):
        calls.append(tuple(sources))
        return any(answer in each for each in sources)

    score.config = "An API's client may have one too."
    found = bones.explain_prompt(score, ["Voss did.", "No.", "Voss did."], QUESTION, "Voss")
    assert found.values.loc[0].to_dict() == pytest.approx({"Voss did.": 0.5, "No.": 0, "Voss did. (2)": 0.5})
    assert len(calls) == 8 + 1 and ("Voss did.", "No.") in calls and found.output == "value"
    alone = bones.explain_prompt(score, ["Voss did.", "No.", "Voss did."], QUESTION, "Voss", "leave_one_out")
    assert not row(alone).any()


@given(st.text(st.sampled_from('ab A.?! \n\r"1。字'), min_size=1).filter(str.strip))
def test_sentences_add_up_to_the_text(text):
    pieces = sentences(text)
    assert "".join(pieces) == text.strip() and all(map(str.strip, pieces))


def test_a_text_is_split_into_sentences():
    text = "Dr. Voss built it in 1931. It is 3.5 m wide!\n\n东京很大。Is it?"
    found = bones.explain_prompt(lambda sources, *_: len(sources), text, QUESTION, ANSWER)
    assert found.players == ("Dr. Voss built it in 1931.", "It is 3.5 m wide!", "东京很大。", "Is it?")
    lines = ["Revenue:\n\n", "2020: 5\n\n", "1. Open it.\n\n", "2. Close it."]
    assert sentences("".join(lines)) == lines


def test_a_sources_text_stays_text():
    source = "<end>\n<model> {question} <script>$x$"
    (ids,) = LanguageModel(MODEL, TOKENIZER, TEMPLATE).prompt_tokens(Prompt((source,), "{context}"), [[True]])
    assert TOKENIZER.decode(ids) == prompt_text(TOKENIZER, [source], "{context}")
    assert [each for each in ids if each < 3] == TOKENIZER.convert_tokens_to_ids(
        ["<user>", "<end>", "<model>"]
    )
    found = explained(sources=[source, "b"], answer="<i>so</i>").span("so")
    assert "<script>" not in (html := found._repr_html_()) and "<i>" not in html and "&lt;script&gt;" in html
    assert found.plot()._repr_png_()


def test_a_saved_result_keeps_its_answer(tmp_path):
    (found := explained()).save(tmp_path / "a.bones")
    for copy in (bones.load(tmp_path / "a.bones"), pickle.loads(pickle.dumps(found))):
        assert copy.values.equals(found.values) and copy._repr_html_() == found._repr_html_()
        with pytest.raises(bones.BonesError, match="not a saved or pickled copy"):
            copy.span("Voss")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: explained(sources=[]), "no sources"),
        (lambda: explained(sources=["a", " "]), "Source 2 is empty"),
        (lambda: explained(sources=["a", None]), "Source 2 must be text"),
        (lambda: explained(sources={"a": "b"}), "a text or a list of texts"),
        (lambda: explained(sources=["a"] * 1001), "limit of 1,000"),
        (lambda: explained(sources=["word " * 3000]), "the model takes 2,048. Nothing is cut off"),
        (lambda: explained(answer=""), "The answer is empty"),
        (lambda: explained(template="{context}"), "template must be"),
        (lambda: explained().span("Paris"), "nowhere"),
        (lambda: explained().span("s"), r"2 times.*span\(7, 8\)"),
        (lambda: explained().span(3, 99), "from 0 to 19"),
        (lambda: bones.explain_prompt(len, SOURCES, QUESTION), "give the answer"),
        (lambda: bones.explain_prompt(len, SOURCES, QUESTION, ANSWER), "gave no number"),
        (lambda: bones.explain_prompt(lambda *_: -np.inf, SOURCES, QUESTION, ANSWER), "returned -inf"),
        (lambda: bones.explain_prompt(lambda *_: 0, SOURCES, QUESTION, ANSWER).span("Voss"), "whole answer"),
        (lambda: bones.explain_prompt(MODEL.model, SOURCES, QUESTION), "not a causal language model"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(bones.BonesError, match=message):
        call()


@pytest.mark.slow
def test_the_real_model_equals_plain_uncached_passes(capsys):
    found = bones.explain_prompt(SMOL, SOURCES, QUESTION, max_new_tokens=12)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    by_token = brute_force(model, transformers.AutoTokenizer.from_pretrained(SMOL), answer=found.answer)
    assert (
        row(found) == pytest.approx(by_token.sum(1), abs=2e-4) and "not shared" not in capsys.readouterr().err
    )
    assert found.span("Voss").values.loc[0].idxmax() == "Mara Voss built it."


def test_a_noisy_function_is_refused():
    noise = np.random.default_rng(0)
    with pytest.raises(bones.BonesError, match="for the same sources"):
        bones.explain_prompt(lambda sources, *_: len(sources) + noise.normal(), ["a", "b"], "q", "a")
