"""Texts, pictures and prompts give the same values on the GPU."""

import numpy as np
import pytest
import transformers

import bones
from tests.library.test_images import MODULE, X
from tests.modalities.prompt.models import ANSWER, QUESTION, SOURCES, save_language_model


@pytest.mark.parametrize("budget", [None, 30])
@pytest.mark.parametrize("kind", ["text", "function", "image"])
def test_explain_and_compare(gpu, tiny_text, kind, budget):
    texts, pipeline = ["the soup was very dull", "great film"], tiny_text[5].partition("=")[2]
    model, x = {
        "text": (transformers.pipeline("text-classification", pipeline, device="cpu"), texts),
        "function": (lambda each: np.sqrt(list(map(len, each))), texts),
        "image": (MODULE, X),
    }[kind]
    cpu, found = (bones.explain(model, x, budget=budget, device=each).values for each in ("cpu", "gpu"))
    np.testing.assert_allclose(found, cpu, atol=1e-3)
    names, metrics = (
        ["context_cite", "leave_one_out", "gradient_shap"],
        ["l1", "lds", "top_k_drop", "inclusion_auc"],
    )
    cpu, found = (
        bones.compare(model, x, None, names, metrics=metrics, device=each).scores for each in ("cpu", "gpu")
    )
    np.testing.assert_allclose(found[metrics], cpu[metrics], atol=0.01)


def test_explain_prompt(gpu, tmp_path, capsys):
    save_language_model(tmp_path)
    cpu, found = (
        bones.explain_prompt(tmp_path, SOURCES, QUESTION, ANSWER, device=each) for each in ("cpu", "gpu")
    )
    np.testing.assert_allclose(found.values, cpu.values, atol=1e-3)
    assert "not shared" not in capsys.readouterr().err
