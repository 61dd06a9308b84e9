import csv

import pandas as pd
import pytest

from bones.modalities.table.reader.source import LIMITS
from bones.modalities.text.own_table import OwnTexts
from bones.support.errors import BonesError
from tests.helpers.common import rng
from tests.modalities.text.models import AWKWARD, reviews, save_table

ODD = [AWKWARD, "None", "NA", "007", "", '"Great" phone, really', "two\nlines, of; text", "=1+1", "Total"]
ROWS = reviews(8) + [(text, "positive") for text in ODD]


def read(path, **settings):
    dataset = OwnTexts(str(path), **({"text": "review", "target": "label"} | settings)).load(rng())
    return sorted((text, dataset.classes[label]) for text, label in (*dataset.train, *dataset.validation))


SAVERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "index and semicolons": lambda table, path: table.to_csv(path, sep=";", encoding="utf-8-sig"),
    "tabs in utf-16": lambda table, path: table.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "windows": lambda table, path: path.write_bytes(table.to_csv(index=False).replace("\n", "\r\n").encode()),
    "all quoted": lambda table, path: table.iloc[:, ::-1].to_csv(path, index=False, quoting=csv.QUOTE_ALL),
    "parquet": lambda table, path: (
        table.astype({"label": "category"}).replace({"review": {"": None}}).to_parquet(path)
    ),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_every_text_comes_back_as_it_was_written(tmp_path, saver):
    SAVERS[saver](pd.DataFrame(ROWS, columns=["review", "label"]), tmp_path / "texts")
    assert read(tmp_path / "texts") == sorted(ROWS)


def test_a_workbook_has_numbers_for_text_and_labels(tmp_path):
    table = pd.DataFrame({"Review ": ["so_x000D_\ngood", 10, None, "bad", "fine"], "label": [1, 1, 0, 0, 1]})
    table.to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx") == [
        ("", "0"),
        ("10", "1"),
        ("bad", "0"),
        ("fine", "1"),
        ("so\ngood", "1"),
    ]


def test_quotes_are_never_dropped_unasked(tmp_path):
    rows = [*reviews(6), ('"Great" phone', "positive")]
    (tmp_path / "t.tsv").write_text(
        "".join(f"{text}\t{label}\n" for text, label in [("review", "label"), *rows])
    )
    for quotes in (None, True):
        with pytest.raises(BonesError, match=r"line 8 .*after its closing quote.*dataset.quotes=false"):
            read(tmp_path / "t.tsv", quotes=quotes)
    assert read(tmp_path / "t.tsv", quotes=False) == sorted(rows)


def test_spaces_after_quotes_and_very_long_texts_do_no_harm(tmp_path):
    rows = [*reviews(6), ("long, " * 30_000 + "text", "positive")]
    (tmp_path / "t.csv").write_text(
        "review,label\n" + "".join(f'"{text}" , "{label}" \n' for text, label in rows)
    )
    assert read(tmp_path / "t.csv") == sorted(rows) and csv.field_size_limit() == 131_072


def test_rows_without_a_label_are_left_out_only_on_request(tmp_path):
    save_table(tmp_path / "t.csv", [*reviews(6), ("not labelled", ""), ("so so", "None"), ("fair", "None")])
    with pytest.raises(BonesError, match=r"no 'label', the first on line 8.*drop_unlabelled=true"):
        read(tmp_path / "t.csv")
    expected = [*reviews(6), ("so so", "None"), ("fair", "None")]
    assert read(tmp_path / "t.csv", drop_unlabelled=True) == sorted(expected)


def test_texts_above_the_header_are_not_lost(tmp_path):
    pd.DataFrame([*reviews(6), ("review", "label"), *reviews(8)[6:] * 3]).to_csv(
        tmp_path / "t.csv", header=False, index=False
    )
    with pytest.raises(BonesError, match=r"Line 1 .* looks like data.*header_line=7"):
        read(tmp_path / "t.csv")


def test_mistakes_name_their_cause(tmp_path, monkeypatch):
    save_table(path := tmp_path / "t.csv", reviews(6))
    with pytest.raises(BonesError, match=r"dataset.text names 'reveiw'.*Did you mean review"):
        read(path, text="reveiw")
    with pytest.raises(BonesError, match="both name the column"):
        read(path, text="label")
    for unit in ("characters", "texts"):
        monkeypatch.setitem(LIMITS, unit, 5)
        with pytest.raises(BonesError, match=f"more than 5 {unit}"):
            read(path)
    save_table(path, [*reviews(6), ("review", "label"), *reviews(2)])
    with pytest.raises(BonesError, match="repeats the header"):
        read(path)
