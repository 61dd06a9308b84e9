"""Prompts on the command line: a user's file, XQuAD and the shipped tables."""

import json
import re
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from bones.modalities.prompt.own_file import PromptFile
from bones.modalities.prompt.tables import FILE
from bones.report.plots import bars
from bones.support.errors import BonesError
from tests.helpers.common import (
    configured_plan,
    configured_problem,
    rng,
    stored_arrays,
    stored_runs,
    table_shapley,
)
from tests.modalities.prompt.models import (
    ANSWER,
    QUESTION,
    SOURCES,
    brute_force,
    language_model,
    save_language_model,
)

RECORDS = [
    {"question": QUESTION, "sources": SOURCES, "answer": ANSWER, "label": "mara voss"},
    {"question": "Qué <b>color</b>?", "sources": " ".join(SOURCES[:2])},
    {"question": QUESTION, "sources": SOURCES[1:], "answer": ANSWER, "label": ["Voss", "Ships"]},
]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in RECORDS)


def read(path, content, **settings):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return PromptFile(str(path), **settings).load(rng()).prompts


def test_a_users_file_is_scored_against_brute_force_and_reported(bones, workdir):
    (workdir / "mine.jsonl").write_text(LINES, encoding="utf-8")
    asked = "dataset=prompt_file", "dataset.path=mine.jsonl", *save_language_model(workdir / "model")
    status, out, err = bones("-m", *asked, "explainer=exact,leave_one_out,context_cite,deepshap")
    assert status == 0 and "2 to 4 sources" in out, err
    exact, alone, _, skipped = stored_runs(workdir)
    arrays, model = stored_arrays(workdir, exact), language_model()
    truth = brute_force(*model).sum(1), brute_force(*model, SOURCES[1:]).sum(1)
    assert arrays["reference"][0] == pytest.approx(truth[0], abs=1e-3) and "skipped" in skipped.data.tags
    assert arrays["values"][2] == pytest.approx([*truth[1], 0], abs=1e-3)
    hits = [truth[0].argmax() == 2, np.nan, truth[1].argmax() > 0]
    np.testing.assert_array_equal(arrays["score_top_source"], hits)
    assert exact.data.metrics["inference_model_rows"] == pytest.approx((16 + 4 + 8) / 3)
    assert alone.data.metrics["inference_model_rows"] == pytest.approx((5 + 3 + 4) / 3)

    assert bones("report", "--instance", "1")[0] == bones("export", "runs.zip")[0] == 0
    page = next(workdir.glob("report/**/*.html")).read_text(encoding="utf-8")
    assert "Qué &lt;b&gt;color" in page and "top source right" in page


@pytest.mark.parametrize(
    "content",
    [
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        json.dumps(RECORDS, indent=2),
        LINES.replace('"Qué <b>color</b>?"', '"Qué <b>color</b>? ", "answer": null, "label": ""'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_prompts(tmp_path, content):
    prompts = read(tmp_path / "a", content)
    assert prompts == read(tmp_path / "b", LINES) and prompts[1].sources == SOURCES[:2]
    assert [each.relevant for each in prompts] == [(0, 0, 1, 0), (0, 0), (0, 1, 1)]


@pytest.mark.parametrize(
    ("label", "holds", "lacks"),
    [
        (2, "It has 2.", "It opened in 1932, is 2.5 m wide and 1,2 km long."),
        (31.0, "It is 31 m long.", "It opened in 1931."),
        ("no", "No, it is not.", "Nobody knows the north end."),
        ("Voss", "It is Voss's.", "Vossen built it."),
        ("$5 (net)", "It costs US$5 (net).", "It costs $5 net."),
        ("北京", "在2008北京举行。", "在上海举行。"),
        (1931, "它于1931年开通。", "它有19310米。"),
    ],
)
def test_a_label_is_found_only_as_whole_words(tmp_path, label, holds, lacks):
    record = {"question": "?", "sources": [holds, lacks], "label": label, "answer": 31.0}
    (prompt,) = read(tmp_path / "a", json.dumps(record))
    assert prompt.relevant == (True, False) and prompt.answer == "31"


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (" ", {}, "holds no prompts"),
        (json.dumps({"question": "?", "sources": str(SOURCES)}), {}, "a list that was written as one text"),
        (LINES[:-9], {}, "as JSON or JSON Lines.*line 3"),
        (LINES.encode("cp1252"), {}, "in Unicode"),
        ("[1]", {}, "prompt 1 .* must be an object"),
        (LINES.replace('"sources"', '"source"'), {}, "no field 'sources'.*Did you mean source"),
        (LINES, {"label": "labels"}, "No prompt has the field dataset.label=labels"),
        (LINES.replace('"It is green.",', '"",'), {}, "prompt 1 .* Source 2 is empty"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, settings, message):
    with pytest.raises(BonesError, match=message):
        read(tmp_path / "a", content, **settings)


@pytest.mark.real_data
def test_xquads_labelled_source_holds_the_answer_and_is_shuffled(real_data):
    articles = json.loads((real_data / "xquad/xquad.en.json").read_bytes())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    answers = {
        each["id"]: each["answers"][0]["text"] for paragraph in paragraphs for each in paragraph["qas"]
    }
    prompts = configured_plan(
        "dataset=xquad", "dataset.min_sources=1", "dataset.max_sources=99"
    ).source.prompts
    single = [each for each in prompts if sum(each.relevant) == 1]
    assert len(prompts) == 1190 and len(single) > 1180
    assert all(answers[each.name].strip() in each.sources[each.relevant.index(True)] for each in single)
    firsts = {paragraph["qas"][0]["id"] for paragraph in paragraphs}
    assert np.mean([each.relevant[0] for each in single if each.name in firsts]) < 0.4
    assert set(configured_problem("dataset=prompt_game").plan.source.names) <= set(answers)


def test_the_shipped_tables_are_complete_and_hold_no_text():
    problem, tensors = configured_problem("dataset=prompt_game"), load_file(FILE)
    assert len(problem.x) >= 24 and set(problem.plan.sizes.tolist()) == {8, 9, 10}
    assert all(re.fullmatch(r"\d+\.(values|tokens|relevant|id)", name) for name in tensors)
    assert all(re.fullmatch("[0-9a-f]{24}", name) for name in problem.plan.source.names)
    assert files("bones.modalities.prompt").joinpath(FILE.name).is_file()
    for number in (0, 3):
        truth = table_shapley(tensors[f"{number}.values"][:, None])[:, 0]
        torch.testing.assert_close(problem.reference[number, : len(truth)], truth)


@pytest.mark.parametrize(("order", "expected"), [(1, [2, 2, 1]), (2, [2, 1, 1])])
def test_the_mean_bars_leave_out_the_players_that_a_prompt_lacks(order, expected):
    values = np.array([[1.0, 1, -1], [3, 3 * (order == 1), 0]])
    arrays = {"values": values, "sizes": np.array([3, 2]), "players": np.array(list("abc"))}
    arrays |= {"orders": np.full(3, 2), "terms": np.array(["ab", "ac", "bc"])} if order == 2 else {}
    (drawn,) = bars.run_plot(arrays, "exact").figure.axes[0].collections
    assert [each.vertices[:, 0].max() for each in drawn.get_paths()] == expected


def test_leaving_one_out_misses_an_answer_in_two_sources(bones, workdir):
    assert bones("-m", "dataset=prompt_game", "explainer=exact,leave_one_out")[0] == 0
    exact, alone = (stored_arrays(workdir, run)["values"] for run in stored_runs(workdir))
    relevant = configured_plan("dataset=prompt_game").relevant.numpy()
    twice = relevant * (relevant.sum(1) == 2)[:, None]
    assert twice.any(1).sum() == 8 and (alone * twice).sum() < 0.25 * (exact * twice).sum()


def test_our_estimators_reach_the_lds_of_context_cite_with_half_its_calls(bones, workdir):
    sweep = "-m", "dataset=prompt_game", "seed=0,1,2"
    assert bones(*sweep, "explainer=context_cite", "budget=64")[0] == 0
    assert bones(*sweep, "explainer=rowwise,neural_sampler", "budget=32")[0] == 0
    found = pd.DataFrame(run.data.metrics | run.data.tags for run in stored_runs(workdir))
    means = found.groupby("explainer")[["lds", "inference_model_rows"]].mean()
    assert means.inference_model_rows.to_dict() == {"context_cite": 64, "neural_sampler": 32, "rowwise": 32}
    assert means.lds.idxmin() == "context_cite"
