"""`game.spans=null`, under which texts have different numbers of players."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from tests.helpers.common import configured_plan, stored_arrays, stored_runs
from tests.modalities.text.models import brute_force, pipeline_of, save_table


def test_each_text_is_explained_and_scored_on_its_own_words(bones, workdir, tiny_text):
    asked = (
        *tiny_text[:-1],
        "game.spans=null",
        "instances=6",
        "budget=4d",
        "metric=[l1,spearman,inclusion_auc]",
    )
    status, out, err = bones("-m", *asked, "explainer=permutation,deepshap,amortized")
    sampled, gradients, trained = stored_runs(workdir)
    assert (
        status == 0 and "l1" in gradients.data.metrics and "set game.spans" in trained.data.tags["skipped"]
    ), err
    arrays, probabilities = stored_arrays(workdir, sampled), pipeline_of(tiny_text[5].partition("=")[2])
    sizes = arrays["sizes"]
    assert f"{sizes.min()} to {sizes.max()} words" in out
    assert sampled.data.metrics["inference_model_rows"] <= 4 * sizes.mean()
    for row, size in enumerate(sizes):
        words = list(arrays["spans"][row, :size])
        truth = brute_force(probabilities, words, "mask")[:, arrays["target"][row]].numpy()
        assert len("".join(words).split()) == size and not arrays["values"][row, size:].any()
        assert arrays["reference"][row, :size] == pytest.approx(truth, abs=1e-5)
        expected = spearmanr(arrays["values"][row, :size], arrays["reference"][row, :size]).statistic
        assert arrays["score_spearman"][row] == pytest.approx(expected, abs=0.05)
    np.testing.assert_allclose(arrays["curve_inclusion_auc"][:, -1], arrays["full"], atol=1e-5)
    assert bones("report")[0] == bones("export", "runs.zip")[0] == 0


def test_a_text_without_spaces_is_split_into_the_tokenizers_pieces(tmp_path, tiny_text):
    rows = [("很好很好", "positive"), ("不好不好", "negative")] * 5
    plan = configured_plan(*save_table(tmp_path / "t.csv", rows), *tiny_text[4:-1], "game.spans=2")
    assert set(plan.spans()) <= {("很好", "很好"), ("不好", "不好")}
