"""Files that could be misread without a word: each gives the right cells, or says why it cannot."""

import os
import re
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from bones.modalities.table.reader import table as own_table
from bones.modalities.table.reader.table import OwnTable
from bones.support.errors import BonesError
from tests.helpers.common import rng
from tests.modalities.table.reader.own_files import cells_of, in_file_order, read

TABLE = pd.DataFrame({"shop": list("pqr") * 4, "sold": np.arange(12) * 2.5 + 4, "label": list("ab") * 6})
CLEAN = TABLE.to_csv(index=False)
SALES = TABLE.assign(label=np.arange(12) % 5 * 1.25 + 3)


def column(cells):
    return pd.DataFrame({"v": cells, "label": np.arange(len(cells)) % 2}).to_csv(index=False)


def values(dataset):
    return in_file_order(dataset)[:, 0].tolist()


def days(*moments):
    return [(pd.Timestamp(each) - pd.Timestamp(0)) / pd.Timedelta(days=1) for each in moments]


def summed(rows, name=""):
    return f"{name},{rows['sold'].sum()},{rows['label'].sum()}\n"


def lines(rows):
    return rows.to_csv(index=False, header=False)


@pytest.mark.parametrize("first", [0, 5])
@pytest.mark.parametrize("header", [",shop,sold,label", "row,,sold,label", ",,sold,label", "shop,sold,label"])
def test_a_class_with_the_targets_name_is_not_the_header(tmp_path, first, header):
    table = TABLE.assign(label=TABLE["label"].mask(TABLE.index.isin([first, 9]), "label"))
    dataset = read(tmp_path, f"{header}\n{table.to_csv(header=False)}", row_names=True)
    assert cells_of(dataset)["sold"].tolist() == TABLE["sold"].tolist()


@pytest.mark.parametrize("above", ["label\n", ",,label\n", "Target:,label\n", "label\nA,B,C\n"])
def test_a_title_that_names_the_target_is_not_the_header(tmp_path, above):
    assert read(tmp_path, above + CLEAN).digest == read(tmp_path, CLEAN).digest


def test_a_title_does_not_choose_the_delimiter(tmp_path):
    titled = "Sales, by label\n" + CLEAN.replace(",", ";")
    assert read(tmp_path, titled).digest == read(tmp_path, CLEAN).digest


def test_row_names_are_named_as_the_cause(tmp_path):
    text = TABLE.to_csv(sep="\t", index_label=False)
    with pytest.raises(BonesError, match=r"Line 2 .*R writes.*dataset\.row_names=true"):
        read(tmp_path, text)
    clean = read(tmp_path, CLEAN).digest
    assert read(tmp_path, text, row_names=True).digest == clean
    with pytest.raises(BonesError, match=r"Line 1 .* one cell.*dataset\.delimiter=' '"):
        read(tmp_path, text.replace("\t", " "))
    assert read(tmp_path, text.replace("\t", " "), row_names=True, delimiter=" ").digest == clean


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [({2: '"big', 7: '"big'}, ","), ({2: '"big', 7: '12"'}, ", "), ({2: '"', 3: '"'}, ";")],
    ids=["opening", "inches", "ditto marks"],
)
def test_stray_quotes_swallow_no_rows(tmp_path, cells, delimiter):
    shops = [cells.get(row, shop) for row, shop in enumerate(TABLE["shop"])]
    rows = [f"{shop},{sold},{label}\n" for shop, (_, sold, label) in zip(shops, TABLE.values, strict=True)]
    text = "".join(["shop,sold,label\n", *rows]).replace(",", delimiter)
    with pytest.raises(BonesError, match=rf"line 4 .* until line {max(cells) + 2}.*dataset\.quotes=false"):
        read(tmp_path, text)
    assert cells_of(read(tmp_path, text, quotes=False))["shop"].tolist() == shops


@pytest.mark.parametrize(
    ("cell", "quotes"),
    [("two\nlines", None), ("1 High St, 2, left\nLeeds, UK", None), ("a,b,c,d\ne", None), ("1,2,3\n4", True)],
)
def test_a_cell_may_have_several_lines(tmp_path, cell, quotes):
    text = TABLE.replace("q", cell).to_csv(index=False)
    assert cells_of(read(tmp_path, text, quotes=quotes))["shop"].tolist() == ["p", cell, "r"] * 4


@pytest.mark.parametrize(
    ("body", "skipped"),
    [
        (lines(SALES) + summed(SALES), [14]),
        (lines(SALES) + summed(SALES, "Gesamt"), [14]),
        (lines(SALES) + ",213,62.3\n", [14]),
        (lines(SALES) + "Total (12 rows),1,2\n", [14]),
        (lines(SALES) + "Overall average,1,2\n", [14]),
        (lines(SALES) + "TOTAL for 2024,1,2\n", [14]),
        (lines(SALES[:5]) + "Median,9,3\n" + lines(SALES[5:]), [7]),
        (lines(SALES[:6]) + "Subtotal,1,2\n" + lines(SALES[6:]) + "Subtotal,1,2\n", [8, 15]),
        (lines(SALES) + "Total,1,2\nSource: the shops,,\n", [14]),
        (lines(SALES) + summed(SALES) + "Source: the shops,,\n", [14]),
        (summed(SALES, "All") + lines(SALES), [2]),
        (lines(SALES[:6]) + summed(SALES[:6]) + lines(SALES[6:]) + summed(SALES[6:]), [8, 15]),
        (lines(SALES[:2]) + summed(SALES[:2], "North Total") + lines(SALES[2:]), [4]),
        (lines(SALES) + ",17.75,5.19\n", [14]),
        (lines(SALES) + ",213,5.1875\n", [14]),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(value),
)
def test_totals_are_not_data(tmp_path, body, skipped):
    text, setting = f"shop,sold,label\n{body}", ",".join(map(str, skipped))
    with pytest.raises(BonesError, match=rf"Line {skipped[0]} .* totals.*skip_lines=\[{setting}\]"):
        read(tmp_path, text)
    assert cells_of(read(tmp_path, text, skip_lines=skipped))["sold"].tolist() == SALES["sold"].tolist()


def test_a_total_of_gains_and_losses_is_not_data_unless_the_user_says_so(tmp_path):
    table = SALES.assign(sold=SALES["sold"] - 17.5, label=SALES["label"] - 5)
    text = table.to_csv(index=False) + summed(table)
    with pytest.raises(BonesError, match=r"Line 14 .* totals.*dataset\.keep_totals=true"):
        read(tmp_path, text)
    assert cells_of(read(tmp_path, text, keep_totals=True))["sold"].iloc[-1] == 3


@pytest.mark.parametrize("at_the_top", [False, True])
@pytest.mark.parametrize(
    "statistics",
    ["mean", "mean sum", "sum mean", "mean std", "mean min max", "min max mean", "count mean skew median"],
)
def test_rows_of_statistics_are_not_data(tmp_path, statistics, at_the_top):
    table = pd.DataFrame(rng().uniform(10, 500, (30, 3)).round(1), columns=["v", "w", "label"])
    summary = lines(table.agg(statistics.split()).round(2))
    text = "v,w,label\n" + (summary + lines(table) if at_the_top else lines(table) + summary)
    skipped = [(2 if at_the_top else 32) + row for row in range(len(statistics.split()))]
    with pytest.raises(BonesError, match=rf"totals.*skip_lines=\[{','.join(map(str, skipped))}\]"):
        read(tmp_path, text)
    assert values(read(tmp_path, text, skip_lines=skipped)) == table["v"].tolist()


@pytest.mark.parametrize("statistics", ["mean sum", "mean min max", "min max mean", "count mean std"])
def test_statistics_of_small_integers_are_not_data(tmp_path, statistics):
    table = pd.DataFrame(rng().integers(1, 6, (30, 3)), columns=["v", "w", "label"])
    summary = table.agg(statistics.split()).to_csv(index=False, header=False, float_format="%.3g")
    text = table.to_csv(index=False) + summary
    skipped = ",".join(str(32 + row) for row in range(len(statistics.split())))
    with pytest.raises(BonesError, match=rf"totals.*skip_lines=\[{skipped}\]"):
        read(tmp_path, text)


def test_a_row_of_means_among_data_is_data(tmp_path):
    assert len(values(read(tmp_path, f"{SALES.to_csv(index=False)}p,17.75,5.19\nq,8.5,4.25\n"))) == 14


@pytest.mark.parametrize(
    ("rows", "skipped"), [("Where?,Again?\n", "2"), ("---,---\n", "2"), ("Where?,Again?\nQID1,QID2\n", "2,3")]
)
def test_a_row_of_questions_is_not_data(tmp_path, rows, skipped):
    body = lines(TABLE[["shop", "label"]])
    with pytest.raises(BonesError, match=rf"Line 2 .* second header.*skip_lines=\[{skipped}\]"):
        read(tmp_path, f"shop,label\n{rows}{body}")
    with pytest.raises(BonesError, match=r"Line 14 .* second header"):
        read(tmp_path, f"shop,label\n{body}{rows}{body}")
    assert len(read(tmp_path, f"shop,label\n{rows}{body}", keep_totals=True).classes) > 2


def test_a_rare_class_is_data(tmp_path):
    assert read(tmp_path, f"shop,label\np,c\n{lines(TABLE[['shop', 'label']])}").classes == ("a", "b", "c")


def test_a_class_that_is_taken_for_missing_is_named_as_the_cause(tmp_path):
    text = TABLE.assign(label=list("+-") * 6).to_csv(index=False)
    with pytest.raises(BonesError, match=r"If '-' is a class.*dataset\.not_missing=\['-'\]"):
        read(tmp_path, text)
    assert read(tmp_path, text, not_missing=["-"]).classes == ("+", "-")


def test_advice_keeps_the_lines_that_are_skipped_already(tmp_path):
    with pytest.raises(BonesError, match=r"Line 15 .*skip_lines=\[14,15\]"):
        read(tmp_path, SALES.to_csv(index=False) + summed(SALES) + "Mean,17.75,5.19\n", skip_lines=14)


def test_the_centre_of_an_experiment_is_data(tmp_path):
    text = "heat,time,label\n" + "10,1,a\n10,3,b\n30,1,a\n30,3,b\n" * 2 + "20,2,a\n"
    assert values(read(tmp_path, text))[-1] == 20


@pytest.mark.parametrize(
    "cells", [[1, 1, 2, 4, 8, 16, 32, 64], [1, 2, 3, 6, 12, 24], [1, -1, 0, 1, -1, 1, 1], [1, 1, 1, 1, 4, 2]]
)
def test_a_sum_by_chance_is_data(tmp_path, cells):
    assert values(read(tmp_path, column(cells))) == cells


@pytest.mark.parametrize("word", ["North Total", "Average", "Total loss"])
def test_a_recurring_category_is_data_whatever_its_name(tmp_path, word):
    assert len(values(read(tmp_path, CLEAN.replace("q", word)))) == 12


@pytest.mark.parametrize("label", ["Total", "Mittelwert"])
@pytest.mark.parametrize("statistic", ["sum", "mean", "median"])
@pytest.mark.parametrize("columns", [["label"], ["v", "w", "label"]])
def test_recurring_subtotals_are_found_by_their_numbers(tmp_path, label, statistic, columns):
    table = pd.DataFrame(rng().uniform(10, 500, (30, len(columns))).round(2), columns=columns)
    table.insert(0, "shop", list("pq") * 15)
    blocks = [table[start : start + 10] for start in (0, 10, 20)]
    body = [
        f"{lines(each)}{label},{','.join(map(str, each[columns].agg(statistic).round(2)))}\n"
        for each in blocks
    ]
    with pytest.raises(BonesError, match=r"Line 12 .* totals.*skip_lines=\[12,23,34\]"):
        read(tmp_path, f"shop,{','.join(columns)}\n{''.join(body)}")


@pytest.mark.parametrize(("label", "row"), [("", 30), ("p", 30), ("Mediana", 30), ("Mediana", 17)])
def test_a_row_of_medians_is_not_data(tmp_path, label, row):
    table = pd.DataFrame(rng().uniform(10, 500, (30, 3)).round(1), columns=["v", "w", "label"])
    medians = f"{label},{','.join(map(str, table[:row].median()))}\n"
    table.insert(0, "shop", list("pq") * 15)
    with pytest.raises(BonesError, match=rf"totals.*skip_lines=\[{row + 2}\]"):
        read(tmp_path, table[:row].to_csv(index=False) + medians + lines(table[row:]))


@pytest.mark.parametrize("first", ["shop", "sold", "label"])
@pytest.mark.parametrize(
    "notes",
    ["Source: the shops,,\n", "Source: the shops\n", '\n"Source: shops, 2024"\n* All prices are net,\n'],
)
def test_notes_below_the_table_leave_no_trace(tmp_path, capsys, first, notes):
    clean = TABLE.set_index(first).to_csv()
    assert read(tmp_path, clean + notes).digest == read(tmp_path, clean).digest
    assert "notes from line 1" in capsys.readouterr().err


def test_a_note_beside_a_table_adds_no_column(tmp_path):
    rows = [[None, *row] for row in (TABLE.columns, *TABLE.values)]
    assert read(tmp_path, workbook([*rows, ["Source: the shops"]])).digest == read(tmp_path, CLEAN).digest


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "Source: the shops\n" + lines(TABLE),
        CLEAN + "The old corner shop;4.5;a\n",
        CLEAN.replace("q", "The old corner shop") + "The old corner shop\n",
        TABLE[["shop", "label"]].to_csv(index=False) + "The old corner shop\n",
        TABLE[["label", "shop"]].to_csv(index=False) + "Source: the shops\n",
    ],
    ids=["inside", "other delimiter", "recurring", "two columns", "two columns with the target first"],
)
def test_a_row_that_may_be_data_is_not_dropped_as_a_note(tmp_path, text):
    with pytest.raises(BonesError, match=r"ine 14\b.*dataset\.(skip_lines|drop_unlabelled)"):
        read(tmp_path, text)


def test_a_note_in_the_target_is_a_class_on_request(tmp_path):
    text = TABLE.iloc[:, ::-1].to_csv(index=False) + "Other: not known,,\n"
    assert read(tmp_path, text, keep_totals=True).classes == ("Other: not known", "a", "b")


@pytest.mark.parametrize("header", ["shop,sold,label", "\ufeffShop, Sold,LABEL", "label,shop,sold"])
def test_a_second_header_is_not_data(tmp_path, header):
    text = f"{CLEAN}{header}\n{lines(TABLE)}"
    with pytest.raises(BonesError, match=r"Line 14 .* repeats the header.*skip_lines=\[14\]"):
        read(tmp_path, text)
    assert len(values(read(tmp_path, text, skip_lines=14))) == 24


def test_a_second_header_with_more_columns_loses_no_rows(tmp_path):
    wider = TABLE.assign(new=1).to_csv(index=False)
    with pytest.raises(BonesError, match=r"Line 2 .* looks like data.*dataset\.header_line=14"):
        read(tmp_path, CLEAN + wider)
    assert read(tmp_path, CLEAN + wider, header_line=14).digest == read(tmp_path, wider).digest


def test_a_year_that_may_come_first_is_not_guessed(tmp_path):
    text = column([f"24-03-{day:02}" for day in range(1, 29, 4)])
    with pytest.raises(BonesError, match=r"'24-03-01' on line 2.*dataset\.year_first"):
        read(tmp_path, text)
    assert values(read(tmp_path, text, year_first=True))[1:2] == days("2024-03-05")
    assert values(read(tmp_path, text, year_first=False))[1:2] == days("2005-03-24")


@pytest.mark.parametrize("form", ["{}/03/45", "03/{}/45", "{}.03.45 00:00", "{}-Mar-45"])
def test_a_century_is_inferred_only_where_it_is_clear(tmp_path, form):
    text = column([form.format(day) for day in range(13, 19)])
    with pytest.raises(BonesError, match=r"line 2.*either century.*dataset\.last_year"):
        read(tmp_path, text)
    assert values(read(tmp_path, text, last_year=2044))[:1] == days("1945-03-13")
    assert values(read(tmp_path, text, last_year=2045))[:1] == days("2045-03-13")
    assert values(read(tmp_path, text.replace("45", "60")))[:1] == days("1960-03-13")
    assert values(read(tmp_path, text.replace("45", "00")))[:1] == days("2000-03-13")


@pytest.mark.parametrize("day", ["2021-03-15", "15/03/2021", "15 Mar 2021"])
def test_offsets_from_utc_have_their_everyday_sign(tmp_path, day):
    zones = {" GMT+2": "08:00", " UTC-5": "15:00", " UTC+05:30": "04:30", " GMT+0100 (CET)": "09:00"}
    zones |= {"+02:00": "08:00", " GMT": "10:00", "GMT-11": "21:00", " gmt+3": "07:00", " GMT +4": "06:00"}
    zones |= {"\u202fPM\u00a0GMT+2": "20:00"}
    dataset = read(tmp_path, column([f"{day} 10:00:00{zone}" for zone in zones]))
    assert values(dataset) == days(*(f"2021-03-15 {time}" for time in zones.values()))


@pytest.mark.parametrize("zone", ["CET+1", "EST", "PM ET", "Etc/GMT+2"])
def test_other_time_zones_are_not_guessed(tmp_path, zone):
    with pytest.raises(BonesError, match="holds dates, but line 2"):
        read(tmp_path, column([f"2021-03-1{day} 10:00:00 {zone}" for day in range(6)]))


@pytest.mark.parametrize("form", ["%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B-%Y"])
def test_months_are_dates(tmp_path, form):
    months = pd.date_range("2019-01-01", periods=24, freq="MS")
    assert values(read(tmp_path, column(months.strftime(form)))) == days(*months)


def test_points_beside_whole_numbers_are_ambiguous(tmp_path):
    text = column(["875", "2.103", "14.127", "31", "1.001"])
    with pytest.raises(BonesError, match=r"'2\.103' on line 3.*dataset\.decimal"):
        read(tmp_path, text)
    assert values(read(tmp_path, text, decimal="comma")) == [875, 2103, 14127, 31, 1001]
    assert values(read(tmp_path, text.replace("1.001", "1.01")))[1] == 2.103


OPTIONS, DECIMALS = ["1", "1,2", "2,3", "3"], ["72,5", "80,25", "64", "91,75"]


def beside(cell, others, delimiter=","):
    table = pd.DataFrame({"v": cell, "other": others * 3, "label": list("ab") * 6})
    return table.to_csv(index=False, sep=delimiter)


@pytest.mark.parametrize(
    ("cell", "others", "delimiter"),
    [("53.745", OPTIONS, ";"), ("30,519", OPTIONS, ","), ("1.125", DECIMALS, ";"), ("1.125", DECIMALS, "\t")],
)
def test_commas_that_may_mean_something_else_settle_no_other_column(tmp_path, cell, others, delimiter):
    with pytest.raises(BonesError, match=rf"'v' has '{cell}' on line 2.*dataset\.decimal"):
        read(tmp_path, beside(cell, others, delimiter))


def test_a_comma_in_another_column_turns_no_decimals_into_thousands(tmp_path):
    assert values(read(tmp_path, beside("1.125", DECIMALS)))[0] == 1.125


@pytest.mark.parametrize("delimiter", ",\t;")
def test_a_declared_category_never_settles_the_decimal_mark(tmp_path, delimiter):
    for others in (OPTIONS, ["1.1", "1.2"] * 2):
        with pytest.raises(BonesError, match=r"dataset\.decimal"):
            read(tmp_path, beside("30,519", others, delimiter), categorical="other")
    text, mark = beside("53.745", OPTIONS, delimiter), "point" if delimiter == ";" else None
    assert values(read(tmp_path, text, categorical="other", decimal=mark))[0] == 53.745


@pytest.mark.parametrize(
    ("cell", "others", "delimiter", "number"),
    [
        ("53.745", DECIMALS, "\t", 53745),
        ("53.745", ["1.072,5", *DECIMALS[1:]], ",", 53745),
        ("30,519", DECIMALS, ",", 30.519),
        ("30,519", ["5,1", "4,5", "5,5", "4"], ",", 30.519),
    ],
)
def test_a_decimal_comma_settles_other_columns(tmp_path, capsys, cell, others, delimiter, number):
    assert values(read(tmp_path, beside(cell, others, delimiter)))[0] == number
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("delimiter", ",\t")
def test_lists_of_options_are_not_guessed_to_be_decimals(tmp_path, delimiter):
    text = beside("7", OPTIONS, delimiter)
    with pytest.raises(BonesError, match=r"'1,2' on line 3.*dataset\.categorical.*dataset\.numeric"):
        read(tmp_path, text)
    assert cells_of(read(tmp_path, text, numeric="other"))["other"][1] == 1.2
    assert cells_of(read(tmp_path, text, categorical="other"))["other"][1] == "1,2"


@pytest.mark.parametrize("form", ["₹{}", "{} ₽", "USD {}", "CHF{}", "R$ {}", "Rs. {}", "{} zł", "(EUR {})"])
def test_amounts_in_any_currency_are_numbers(tmp_path, capsys, form):
    amounts = [100 + 37 * step for step in range(24)]
    found = values(read(tmp_path, column([form.format(amount) for amount in amounts])))
    assert found == [-amount if form[0] == "(" else amount for amount in amounts]
    assert "Warning" not in capsys.readouterr().err


def test_a_stray_first_cell_does_not_turn_amounts_into_categories(tmp_path):
    with pytest.raises(BonesError, match="holds numbers, but line 2 has 'pending'"):
        read(tmp_path, column(["pending", *(f"USD {amount}" for amount in range(24))]))


def test_indian_groups_of_digits_are_numbers(tmp_path):
    assert values(read(tmp_path, column(["12,34,567", "1,00,000.5", "950"] * 2)))[:3] == [
        1234567,
        100000.5,
        950,
    ]


@pytest.mark.parametrize("form", ["XYZ {}.50", "20{}-Q1", "20{}-99", "Apr-{}", "10:{}", "{}/64", "1h {}m"])
def test_an_unknown_notation_is_named_as_the_cause(tmp_path, form):
    text = column([form.format(number) for number in range(10, 34)] * 2)
    with pytest.raises(BonesError, match=rf"{form.format(10)!r} on line 2.*dataset\.categorical"):
        read(tmp_path, text)
    assert read(tmp_path, text, categorical="v").categorical == (True,)


@settings(max_examples=10)
@given(
    st.lists(st.text("aZ7éÉÈü€₹✓°東ж😀", min_size=1, max_size=4), min_size=6, max_size=9),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_is_read_whatever_it_holds(tmp_path_factory, words, encoding):
    dataset = read(tmp_path_factory.mktemp("text"), column(words).encode(encoding), categorical="v")
    assert cells_of(dataset)["v"].astype(str).tolist() == words


@pytest.mark.parametrize("words", [["✓", "✗"], ["₹100", "₹2137"], ["€5", "≥7"]])
def test_symbols_are_not_taken_for_a_code_page(tmp_path, words):
    assert cells_of(read(tmp_path, column(words * 15)))["v"].tolist() == words * 15


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_byte_order_mark(tmp_path, encoding):
    assert read(tmp_path, CLEAN.encode(encoding)).digest == read(tmp_path, CLEAN).digest


@pytest.mark.parametrize("encoding", [None, "utf-8", "cp1252"])
def test_nul_characters_are_refused(tmp_path, encoding):
    with pytest.raises(BonesError, match=r"Line 14 .* NUL characters.*dataset\.encoding"):
        read(tmp_path, CLEAN.encode() + "p,1,a".encode("utf-16-le"), encoding=encoding)


@pytest.mark.parametrize(
    ("word", "encoding"), [("Łeba", "cp1250"), ("Köln", "cp1252"), ("Омск", "cp1251"), ("東京", "shift_jis")]
)
def test_a_code_page_is_never_guessed(tmp_path, word, encoding):
    content = CLEAN.replace("q", word).encode(encoding)
    with pytest.raises(BonesError, match=r"Line 3 .* not valid utf-8.*dataset\.encoding=cp1252"):
        read(tmp_path, content)
    assert word in read(tmp_path, content, encoding=encoding).codebook[0].levels


def test_a_stray_byte_is_found_far_into_a_file(tmp_path):
    with pytest.raises(BonesError, match=r"Line 120002 .* not valid utf-8"):
        read(tmp_path, b"city,label\n" + "Köln,a\nBern,b\n".encode() * 60_000 + b"K\xf6ln,a\n")


def workbook(rows, merged=()):
    book = Workbook()
    for row in rows:
        book.active.append(list(row))
    for cells in merged:
        book.active.merge_cells(cells)
    return book.save


def test_merged_cells_have_the_merged_value(tmp_path):
    table = TABLE.sort_values("shop")
    rows = [["label"], table.columns, *table.values, ["Source: the shops"]]
    dataset = read(tmp_path, workbook(rows, ["A1:C1", "A3:A6", "A7:A10", "A11:A14", "A15:C15"]))
    assert cells_of(dataset).values.tolist() == table[["shop", "sold"]].values.tolist()


def test_formulas_without_values_are_named_as_the_cause(tmp_path):
    table = TABLE.assign(twice=[1, 2, *["=B2*2"] * 10])
    content = workbook([table.columns, *table.values, [None, "=SUM(B2:B13)"]])
    with pytest.raises(BonesError, match=r"'sold' .* 1 formula.*line 14.*skip_lines=\[14\]"):
        read(tmp_path, content)
    with pytest.raises(BonesError, match=r"'twice' .* 10 formula.*line 4.*dataset\.drop"):
        read(tmp_path, content, skip_lines=14)
    assert read(tmp_path, content, drop="twice", skip_lines=14).digest == read(tmp_path, CLEAN).digest


def test_formulas_with_values_are_read_unless_all_are_placeholders(tmp_path):
    def with_values(saved):
        table = TABLE.assign(more=[3, "=1"] * 6)
        workbook([table.columns, *table.values])(tmp_path / "unsaved.xlsx")
        with ZipFile(tmp_path / "unsaved.xlsx") as old, ZipFile(tmp_path / "saved.xlsx", "w") as new:
            for name in old.namelist():
                new.writestr(name, re.sub('"><f>1</f>(<v ?/>|<v></v>)', saved, old.read(name).decode()))
        return cells_of(read(tmp_path, (tmp_path / "saved.xlsx").read_bytes()))["more"].fillna(-1).tolist()

    assert with_values('"><f>1</f><v>1</v>') == [3, 1] * 6
    assert with_values('" t="str"><f>1</f><v/>') == [3, -1] * 6
    with pytest.raises(BonesError, match="placeholder 0, the first on line 3"):
        with_values('"><f>1</f><v>0</v>')


@pytest.fixture
def parses(monkeypatch):
    calls, read_cells = [], own_table.read_cells
    monkeypatch.setattr(own_table, "read_cells", lambda *given: calls.append(1) or read_cells(*given))
    return calls


def test_a_table_is_parsed_once_and_described_each_time(tmp_path, parses, capsys):
    first, said = read(tmp_path, TABLE.to_csv()), capsys.readouterr().err
    digest, levels = first.digest, first.codebook[1].levels
    first.train.x.zero_(), first.train.labels.zero_(), first.inferred["columns"].clear()
    first.codebook[1].cells[0] = "altered"
    second = read(tmp_path, TABLE.to_csv())
    assert (second.digest, second.codebook[1].levels, len(second.inferred["columns"])) == (digest, levels, 3)
    assert capsys.readouterr().err == said and "row id" in said
    reshuffled = OwnTable(str(tmp_path / "table.csv"), "label").load(np.random.default_rng(5))
    assert reshuffled.digest != digest and len(parses) == 1


def test_a_sweep_parses_its_table_once(bones, workdir, parses):
    (workdir / "sales.csv").write_text(SALES.to_csv(index=False))
    table = ["dataset=csv", "dataset.path=sales.csv", "dataset.target=label", "blackbox=gbt"]
    status, _, err = bones("-m", *table, "explainer=exact", "problem_seed=0,1")
    assert status == 0 and len(parses) == 1, err


def test_other_settings_or_contents_are_parsed_again(tmp_path, parses):
    path = tmp_path / "table.csv"
    for _ in range(2):
        assert [len(read(tmp_path, CLEAN, drop=drop).columns) for drop in ([], ["shop"])] == [2, 1]
    assert len(parses) == 2
    before = path.stat()
    path.write_bytes(CLEAN.replace("6.5", "7.5", 1).encode())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cells_of(OwnTable(str(path), "label").load(rng()))["sold"][1] == 7.5
