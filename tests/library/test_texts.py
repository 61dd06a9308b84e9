"""`explain`, `fit` and `compare` on texts, against brute force on strings."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bones
from tests.modalities.text.models import brute_force, pipeline_of, reviews, save_model

TEXTS = ["the soup was  unexpectedly, dull", "great", "very very lovely"]
WORDS = [["the", " soup", " was", "  unexpectedly,", " dull"], ["great"], ["very", " very", " lovely"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for family in ("distilbert", "roberta", "gpt2"):
        save_model(folder / family, family)
    save_model(folder / "tags", "bert", problem_type="multi_label_classification")
    save_model(folder / "stars", "bert", problem_type="regression", id2label={0: "stars"})
    return folder


def load(path):
    return transformers.pipeline("text-classification", str(path), device="cpu")


@pytest.fixture(scope="module")
def pipeline(folder):
    return load(folder / "distilbert")


def lengths(texts):
    return [float(len(text)) for text in texts]


@pytest.mark.parametrize(
    ("family", "asked", "removal"),
    [
        ("distilbert", None, "mask"),
        ("distilbert", "delete", "delete"),
        ("roberta", None, "mask"),
        ("gpt2", None, "delete"),
    ],
)
def test_each_text_has_its_own_words_and_their_exact_values(folder, family, asked, removal):
    found = bones.explain(load(folder / family), TEXTS, removal=asked)
    for row, (words, alone) in enumerate(zip(WORDS, found.instances, strict=True)):
        truth = brute_force(pipeline_of(folder / family), words, removal)[:, 1].tolist()
        assert list(alone.pieces) == words and alone.values.loc[row].tolist() == pytest.approx(
            truth, abs=1e-5
        )
        assert found.values.loc[row].dropna().tolist() == alone.values.loc[row].tolist()
    assert (found.removal, found.output, found.classes) == (removal, "probability", ("NEGATIVE", "POSITIVE"))
    assert found.instances[2].players == ("very", "very (2)", "lovely") and found.players[4] == "word 5"


@pytest.mark.parametrize(("name", "label"), [("tags", "NEGATIVE"), ("stars", "stars"), ("gpt2", "NEGATIVE")])
def test_the_output_is_the_pipelines_own_score_and_the_pipeline_is_unchanged(folder, name, label):
    pipeline = load(folder / name)
    expected = {each["label"]: each["score"] for each in pipeline(TEXTS[0], top_k=None)}[label]
    config = pipeline.model.train().config.to_dict()
    assert bones.explain(pipeline, TEXTS[0], target=label.lower()).full[0] == pytest.approx(
        expected, abs=1e-5
    )
    assert pipeline.model.training and pipeline.model.config.to_dict() == config
    assert all(each.requires_grad for each in pipeline.model.parameters())


def test_functions_and_estimators_of_texts_lose_their_words(pipeline):
    wrapped = bones.explain(lambda texts: pipeline(texts, top_k=None), TEXTS[0], target="NEGATIVE")
    direct = bones.explain(pipeline, TEXTS[0], target=0, removal="delete")
    assert wrapped.removal == "delete" and wrapped.array == pytest.approx(direct.array, abs=1e-5)

    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(*zip(*reviews(60), strict=True))
    weights = dict(zip(model[0].get_feature_names_out(), model[1].coef_[0], strict=True))
    found = bones.explain(
        model, pd.Series(["lovely dull soup"], ["first"]), output="logit", target="positive"
    )
    assert found.values.loc["first"].to_dict() == pytest.approx(
        {each: weights[each] for each in found.players}
    )


@given(st.text(st.sampled_from("ab \n\t.字é😀ก"), min_size=1, max_size=9).filter(str.strip))
def test_a_function_gets_the_text_itself_and_the_words_add_up_to_it(text):
    seen = []
    found = bones.explain(lambda texts: seen.extend(texts) or lengths(texts), text)
    assert "".join(found.pieces) == text and all(map(str.strip, found.pieces)) and {text, ""} <= set(seen)
    assert found.array.sum() == pytest.approx(len(text))


def test_a_script_without_spaces_gets_the_tokenizers_pieces(folder, pipeline):
    """RoBERTa has several tokens for each of these characters, and they stay together."""
    for model in (pipeline, load(folder / "roberta"), lengths):
        assert bones.explain(model, "soup很好 great").players == ("soup", "很", "好", "great")


def test_fit_explains_later_texts_of_any_length_in_silence(pipeline, capsys):
    for model, options in ((pipeline, {"target": "NEGATIVE"}), (lengths, {})):
        fitted = bones.fit(model, **options)
        capsys.readouterr()
        found = fitted.explain(TEXTS)
        assert isinstance(fitted, bones.FittedExplainer) and capsys.readouterr() == ("", "")
        assert found.values.equals(bones.explain(model, TEXTS, **options).values)
    with pytest.raises(bones.BonesError, match="learnt nothing"):
        fitted.save("never.bones")


def test_compare_scores_each_text_on_its_own_words(pipeline):
    texts, names = (
        [TEXTS[0], TEXTS[2], "a film was great"],
        ["exact", "permutation", "gradient_shap", "deepshap"],
    )
    found = bones.compare(
        pipeline, texts, explainers=[*names, "fastshap"], budget="4d", metrics=["l1", "kendall"]
    )
    exact, sampled = bones.explain(pipeline, texts).values, found.explanations["permutation"].values
    np.testing.assert_allclose(found.reference.values, exact, atol=1e-5)
    taus = [kendalltau(sampled.loc[row].dropna(), exact.loc[row].dropna()).statistic for row in range(3)]
    expected = [(sampled - exact).abs().sum(axis=1).mean(), np.mean(taus)]
    assert found.scores.loc["permutation", ["l1", "kendall"]].tolist() == pytest.approx(expected, abs=1e-4)
    assert found.scores.loc["exact", "inference_model_rows"] == pytest.approx((32 + 8 + 16) / 3)
    assert found.scores.loc["permutation", "inference_model_rows"] <= 4 * 4 and list(found.skipped) == [
        "fastshap"
    ]
    assert found.plot() and "permutation" in found._repr_html_()


def test_a_sampled_reference_leaves_the_padding_alone():
    texts = [" ".join("abcdefghijklmnop"), "a bb ccc"]
    found = bones.compare(lambda each: np.sqrt(lengths(each)), texts, explainers=["odd_gp"], budget=1024)
    assert found.reference.method == "sampled reference"
    assert found.reference.values.sum(axis=1).tolist() == pytest.approx(np.sqrt([31, 8]))
    assert found.reference.instances[1].array == pytest.approx(
        bones.explain(lambda each: np.sqrt(lengths(each)), texts[1]).array
    )


def test_interactions_of_texts_of_different_lengths():
    def negation(texts):
        return [float("not" in text and "bad" in text) for text in texts]

    found = bones.explain(negation, ["not bad", "bad or not", "so"], index="k-sii")
    assert found.values.fillna(9)["word 1 & word 3"].tolist() == pytest.approx([9, 1, 9])
    assert (
        found.strongest_pairs(1, row=1).index.tolist() == ["bad & not"]
        and "not &amp; bad" in found._repr_html_()
    )
    assert found.plot(1) and found.plot_matrix(0) and found.to_shapiq(1).n_players == 3


def test_a_result_shows_itself_as_text_with_its_errors_and_can_be_saved(pipeline, tmp_path):
    found = bones.explain(
        pipeline, ["<script> $x$ & very dull \x00 film, the soup was great", "great"], budget=64
    )
    html, errors = found._repr_html_(), found.standard_errors
    assert html.count("<mark") == 12 and html.count(" ±0.") == 11 and "with every word masked" in html
    assert "<script>" not in html and "&lt;script&gt;" in html and "may be off by" in html
    assert errors.loc[0].gt(0).all() and errors.iloc[1, 0] == 0
    assert found.plot()._repr_png_() and found.reasons(2)["row"].tolist() == [0, 0, 1]
    assert found.instances[1].to_shap().data.tolist() == [["great"]]
    found.save(tmp_path / "a.bones")
    assert bones.load(tmp_path / "a.bones")._repr_html_() == html
    with pytest.raises(bones.BonesError, match="players of its own"):
        found.importance()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (["great", "soup " * 127], {}, "Text 1 is too long for the model: it has 129 tokens.* takes 128"),
        (" ", {}, "The text is empty"),
        (["great", None], {}, "Text 1 must be text"),
        ([], {}, "a text or a list of texts"),
        ("great", {"background": "dull"}, "background does not apply to texts"),
        ("photo.png", {"grid": 3}, "grid does not apply to texts"),
        ("great", {"target": "happy"}, "NEGATIVE, POSITIVE"),
        (TEXTS, {"target": [0, 1]}, "one for each of the 3"),
        ("great", {"removal": "blur"}, "'mask', 'delete'"),
        ("so great", {"explainer": "amortized"}, "amortized cannot be used"),
    ],
)
def test_bad_input_names_its_cause(pipeline, x, options, message):
    with pytest.raises(bones.BonesError, match=message):
        bones.explain(pipeline, x, **options)


def test_a_model_that_defines_no_game_is_refused(pipeline):
    for model, message in (
        (pipeline.model, "Give a text-classification pipeline"),
        (lambda texts: pipeline(texts), "top_k=None"),
        (lambda texts: torch.rand(len(texts)), "changes from call to call"),
        (lambda texts: ["good"] * len(texts), "returns text"),
    ):
        with pytest.raises(bones.BonesError, match=message):
            bones.explain(model, "great soup")


def test_one_score_is_never_guessed_to_be_a_probability_or_a_logit():
    def logit(texts):
        return [0.5 * text.count("good") - 0.9 * text.count("bad") + 0.1 for text in texts]

    with pytest.raises(bones.BonesError, match="may be a probability or a logit"):
        bones.explain(logit, ["good film", "bad film"], output="probability")
    found = bones.explain(logit, ["good film", "bad film"], output="probability", returns="logits")
    assert found.full == pytest.approx(1 / (1 + np.exp([-0.6, 0.8])))


def test_a_pipeline_with_one_label_is_explained_by_that_name(tmp_path):
    save_model(tmp_path, "bert", id2label={0: "toxic"})
    pipeline = load(tmp_path)
    for target in (None, "toxic"):
        found = bones.explain(pipeline, TEXTS[2], target=target)
        assert found.full == pytest.approx([pipeline(TEXTS[2])[0]["score"]], abs=1e-6)
        assert found.classes[found.target[0]] == "toxic"
    with pytest.raises(bones.BonesError, match="index in target is ambiguous"):
        bones.explain(pipeline, TEXTS[2], target=0)


def test_labels_without_an_order_take_no_index_and_must_be_complete():
    def scores(texts):
        return [{"ok": len(text) / 9, "abusive": 1 - len(text) / 9} for text in texts]

    assert bones.explain(scores, "a bc", target="ok").full == pytest.approx([4 / 9])
    with pytest.raises(bones.BonesError, match="no order, so target must name one of them: abusive, ok"):
        bones.explain(scores, "a bc", target=0)
    with pytest.raises(bones.BonesError, match="top_k=None"):
        bones.explain(lambda texts: [[{"label": len(text), "score": 0.5}] for text in texts], "a bc")
