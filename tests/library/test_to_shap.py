import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap

import bones
from tests.library.by_hand import errors, loans, wide


@pytest.fixture
def drawn():
    """A function that draws with shap, and returns the labels of the players."""

    def draw(plot, explanation):
        plt.close("all")
        plot(explanation, show=False)
        plt.gcf().canvas.draw()
        return [label.get_text() for label in plt.gcf().axes[0].get_yticklabels()]

    plt.switch_backend("agg")
    yield draw
    plt.close("all")


def test_it_equals_what_shap_itself_makes_of_the_same_game():
    def model(rows):
        return np.asarray(rows)[:, :2].prod(1) + np.asarray(rows)[:, 2]

    # As many rows as columns, so that shap cannot tell the axes apart by their lengths.
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(7, 3)), columns=["a", "b", "c"])
    x, background = table[:3], table[3:]
    ours = replace(bones.explain(model, x, background, "exact"), data=x).to_shap()
    theirs = shap.KernelExplainer(model, background)(x, silent=True)
    for part in ("values", "base_values", "data"):
        for view in (np.s_[:], np.s_[1], np.s_[:, "b"]):
            assert getattr(ours[view], part) == pytest.approx(getattr(theirs[view], part))


@pytest.mark.filterwarnings("ignore:All-NaN slice")
def test_shaps_plots_take_text_missing_cells_ids_groups_and_dollar_signs(drawn):
    found = loans(standard_errors=errors(0.01, 0.02, 0.03, 0.04))
    exported = found.to_shap()
    assert exported[0].error_std.tolist() == [0.01, 0.02, 0.03, 0.04]
    shown = {r"\$5_\$9 = <b>\$x_\$", "1500.5 = income", f"{2**62 + 1} = id", "group = pair"}
    assert shown <= set(drawn(shap.plots.waterfall, exported[0]))
    assert "missing = income" in drawn(shap.plots.bar, exported[1])
    assert {"income", "id", "pair"} <= set(drawn(shap.plots.bar, exported))
    assert drawn(shap.plots.beeswarm, exported) == ["id", "pair", "income", r"<b>\$x_\$"]
    assert found.values.equals(loans().values)


def test_a_game_has_no_cells_and_is_drawn_without_them(drawn):
    assert wide(2, 2).to_shap().data is None
    assert {"x0", "x1"} <= set(drawn(shap.plots.waterfall, wide(2, 2).to_shap()[0]))


def test_rows_of_different_targets_are_exported_only_when_asked():
    found = loans(target=np.array([1, 0, 1]))
    with pytest.raises(bones.BonesError, match=r"different targets.*target=.*mixed_targets=True"):
        found.to_shap()
    assert found.to_shap(mixed_targets=True).values.tolist() == found.values.to_numpy().tolist()


def test_values_that_miss_the_output_get_a_feature_that_closes_the_gap(drawn):
    found = loans(full=np.array([0.45, 0.05, 0.58]), standard_errors=errors(0.1, 0.1, 0.1, 0.1))
    exported = found.to_shap()
    assert exported.base_values + exported.values.sum(1) == pytest.approx(found.full)
    assert any("not attributed" in label for label in drawn(shap.plots.waterfall, exported[2]))


def test_without_shap_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(bones.BonesError, match="pip install shap"):
        loans().to_shap()
