import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest
import torch

from bones.modalities.table.columns import decoded_frame
from bones.modalities.table.reader.source import LIMITS
from bones.modalities.table.reader.table import OwnTable
from bones.support.errors import BonesError
from tests.helpers.common import rng
from tests.helpers.loans import loans

TABLE = loans()
CLEAN = TABLE.to_csv(index=False)


@pytest.fixture
def load(tmp_path):
    def load(content, target="default", **settings):
        path = tmp_path / "table.csv"
        content(path) if callable(content) else path.write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return OwnTable(str(path), target, **settings).load(rng())

    return load


def with_column(name, cells, **options):
    return TABLE.assign(**{name: cells}).to_csv(index=False, **options)


def amounts(spelling):
    return TABLE["amount"].map(lambda value: "" if pd.isna(value) else spelling(f"{value:,.2f}"))


def dates(pattern):
    return with_column("opened", pd.to_datetime(TABLE["opened"]).dt.strftime(pattern))


def workbook(path):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        pd.DataFrame({"notes": ["see next sheet"]}).to_excel(book, sheet_name="Read me", index=False)
        TABLE.assign(opened=pd.to_datetime(TABLE["opened"])).to_excel(
            book, sheet_name="Loans", index=False, startrow=2, startcol=1
        )


SAVED_AS = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "title": f"Loans in default, by city\nSource:,the bank\n\n{CLEAN}",
    "sep line": "sep=;\n" + TABLE.to_csv(index=False, sep=";", decimal=","),
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n", 3),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "stray spaces": TABLE.map(lambda cell: "" if pd.isna(cell) else f" {cell}  ")
    .add_suffix(" ")
    .to_csv(index=False),
    **{
        f"missing as {word}": TABLE.to_csv(index=False, na_rep=word)
        for word in ("NA", "n/a", "null", "?", "-", "#N/A")
    },
    "thousands commas": with_column("amount", amounts(str)),
    "thousands spaces": with_column("amount", amounts(lambda text: text.replace(",", "\u202f"))),
    "thousands points": with_column(
        "amount", amounts(lambda text: text.translate({44: 46, 46: 44})), sep=";", decimal=","
    ),
    "currency": with_column("amount", amounts("${}".format)),
    **{
        f"dates as {each}": dates(each)
        for each in (
            "%d.%m.%Y",
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y/%m/%d",
            "%d%b%Y",
            "%d%b%y",
            "%d%b%Y:00:00:00",
            "%a, %d %b %Y",
            "%b-%d-%Y",
            "%Y-%b-%d",
            "%Y%m%dT%H%M%S",
        )
    },
    "Parquet": lambda path: TABLE.assign(
        city=TABLE["city"].astype("category"), opened=pd.to_datetime(TABLE["opened"])
    ).to_parquet(path),
    "xlsx": workbook,
}


def test_the_clean_file_comes_back_as_pandas_reads_it(load, tmp_path):
    dataset = load(CLEAN)
    assert dataset.classes == ("no", "yes") and dataset.categorical == (False, False, False, True, False)
    rows, labels = (
        torch.cat([getattr(dataset.validation, part), getattr(dataset.train, part)])
        for part in ("x", "labels")
    )
    restored = decoded_frame(dataset.codebook, rows.numpy()).assign(default=np.array(dataset.classes)[labels])
    expected = pd.read_csv(tmp_path / "table.csv").iloc[rng().permutation(120)].reset_index(drop=True)
    texts = {"city": "string", "opened": "string"}
    pd.testing.assert_frame_equal(restored.astype(texts), expected.astype(texts))


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_files_result(load, form):
    assert load(SAVED_AS[form]).digest == load(CLEAN).digest


def test_the_targets_name_may_be_in_another_case(load):
    assert load(CLEAN.replace("default", "DEFAULT"), target="Default").digest == load(CLEAN).digest


def test_any_edit_changes_the_digest(load):
    assert (
        len(
            {
                load(text).digest
                for text in (CLEAN, CLEAN.replace("Köln", "Koeln"), CLEAN.replace("2021", "2020", 1))
            }
        )
        == 3
    )


def test_a_doubtful_word_reaches_the_users_model_as_it_was_written(load):
    dataset = load(TABLE.to_csv(index=False, na_rep="?"))
    assert decoded_frame(dataset.codebook, np.array([[1, 1, 1, np.nan, 1]]))["city"][0] == "?"
    both = load(with_column("city", TABLE["city"].replace("Köln", "none")))
    assert both.codebook[3].levels == ["St. Gallen, SG", "Zürich", "none"]


THOUSANDS = "size,default\n" + "".join(f'"{n},500",{n % 2}\n' for n in range(1, 30))
EARLY_DAYS = "opened,default\n" + "".join(f"0{n}/02/2024,{n % 2}\n" for n in range(1, 10))
STRAY = with_column("age", TABLE["age"].astype(object).mask(TABLE.index == 8, "refused"))


@pytest.mark.parametrize(
    ("content", "message", "setting", "expected"),
    [
        (THOUSANDS, r"'size' has '1,500' on line 2.*dataset\.decimal", {"decimal": "point"}, 1500),
        (THOUSANDS.replace(",5", ".5").replace(",", ";"), r"'1\.500' on line 2", {"decimal": "point"}, 1.5),
        (EARLY_DAYS, r"'opened' has '01/02/2024' on line 2.*dataset\.day_first", {"day_first": False}, 19724),
        (
            STRAY,
            r"'age' holds numbers, but line 10 has 'refused'.*dataset\.missing",
            {"missing": ["refused"]},
            None,
        ),
        (STRAY, r"dataset\.categorical", {"categorical": "age"}, None),
        (f"{CLEAN}9,9,9,Total,,\n", r"Line 122 .* totals", {"skip_lines": [122]}, None),
        (
            CLEAN.replace("\n", "\n1,2\n", 1),
            r"Line 2 .* has 2 cell.*skip_lines=\[2\]",
            {"skip_lines": 2},
            None,
        ),
    ],
    ids=["thousands", "points", "dates", "stray word", "stray level", "totals", "short row"],
)
def test_what_is_ambiguous_is_refused_and_a_setting_settles_it(load, content, message, setting, expected):
    with pytest.raises(BonesError, match=message):
        load(content)
    dataset = load(content, **setting)
    assert expected is None or torch.cat([dataset.train.x, dataset.validation.x]).min() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.partition("\n")[0], "no rows under its header"),
        (CLEAN.replace("default", "defaults"), "Did you mean defaults"),
        (CLEAN.replace("age", "city"), "2 columns 'city'"),
        (CLEAN + '1,1,1,"Köln,2021-01-01,no\n', "line 122.*never closed"),
        (CLEAN.replace("2021-01-", "2021-31-", 1), "'opened' holds dates, but line"),
        (
            with_column("age", TABLE["age"].mask(TABLE.index == 0, np.inf)),
            "'age' holds numbers, but line 2 has 'inf'",
        ),
        (with_column("default", "no"), "same value on every line"),
        (b"PK\x03\x04 not a workbook", "as xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_broken_file_is_explained(load, content, message):
    with pytest.raises(BonesError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("cells", "task", "classes"),
    [
        (TABLE["age"] % 2 == 0, "auto", ("False", "True")),
        (TABLE["age"] % 3 * 5.0, "auto", ("0", "5", "10")),
        (TABLE["age"] % 3, "regression", None),
        (TABLE["age"], "auto", None),
        (TABLE["age"] % 30, "classification", tuple(map(str, sorted(set(TABLE["age"] % 30))))),
    ],
)
def test_the_task_is_inferred_said_and_overridable(load, capsys, cells, task, classes):
    dataset = load(with_column("default", cells), task=task)
    assert (None if dataset.regression else dataset.classes) == classes
    assert f"Target default: {dataset.inferred['task']}" in capsys.readouterr().err


def test_ids_are_pointed_out(load, capsys):
    table = TABLE.assign(ref=[f"L{n}" for n in range(120)])
    load(table.to_csv())
    assert capsys.readouterr().err.count("looks like a row id") == 2
    assert load(table.to_csv(), drop=["REF", "Unnamed: 0"]).columns == tuple(TABLE.columns[:-1])


@pytest.mark.parametrize(
    ("unit", "limit"), [("rows", 119), ("columns", 4), ("categories", 2), ("cells", 700), ("bytes", 99)]
)
def test_limits(load, monkeypatch, unit, limit):
    monkeypatch.setitem(LIMITS, unit, limit)
    with pytest.raises(BonesError, match=f"more than {limit} {unit}"):
        load(CLEAN)


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("unit", ["rows", "cells"])
def test_a_table_that_is_too_large_is_refused_before_it_is_held(load, monkeypatch, end, unit):
    content = f"a,b,default{end}" + f"1.5,2.5,no{end}" * 200_000
    monkeypatch.setitem(LIMITS, unit, 190_000)
    monkeypatch.setattr(pd, "DataFrame", None)
    with pytest.raises(BonesError, match=f"more than 190,000 {unit}"):
        load(content)


def test_the_values_in_parquet_lists_count_as_cells(load, monkeypatch):
    content = TABLE.assign(vector=[[0.5] * 100] * len(TABLE)).to_parquet
    with pytest.raises(BonesError, match=r"'vector' has a list in row 1.*dataset\.drop"):
        load(content)
    monkeypatch.setitem(LIMITS, "cells", 10_000)
    with pytest.raises(BonesError, match="more than 10,000 cells"):
        load(content, drop="vector")


def test_a_workbook_is_measured_unpacked(load, monkeypatch, tmp_path):
    workbook(tmp_path / "packed.xlsx")
    monkeypatch.setitem(LIMITS, "bytes", (tmp_path / "packed.xlsx").stat().st_size * 2)
    with pytest.raises(BonesError, match=r"Unpacked, .* has more than"):
        load(workbook)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_file_is_refused_unopened(load, module):
    with pytest.raises(BonesError, match="is compressed"):
        load(module.compress(CLEAN.encode()))


def test_a_file_without_line_ends_is_refused(load):
    with pytest.raises(BonesError, match=r"Line 1 .* has over 16,777,216 characters"):
        load("default," + "1," * 2**23)
