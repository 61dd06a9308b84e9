"""The reader drops no row, merges no codes and keeps quantities in order, or else names the setting."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bones.support.errors import BonesError
from tests.helpers.common import rng
from tests.modalities.table.reader.own_files import cells_of, in_file_order, read


def feature(cells):
    return pd.DataFrame({"v": cells, "label": np.arange(len(cells)) % 2}).to_csv(index=False)


def target(cells):
    return pd.DataFrame({"v": np.arange(len(cells)) % 7, "label": cells}).to_csv(index=False)


def values(dataset):
    return in_file_order(dataset)[:, 0]


def groups(cells):
    """Numbers the rows by their cells, so that two columns compare by which rows they tell apart."""
    return pd.factorize(pd.Series(cells), use_na_sentinel=False)[0].tolist()


CODES = [
    ["1.1", "1.10", "1.2"],
    ["250", "250.0", "250.00", "250.1"],
    ["02134", "2134", "10001"],
    ["0", "00", "7"],
    [str(10**21 + step) for step in range(3)],
    ["None", "Mild", "Severe"],
]


@pytest.mark.parametrize("codes", CODES, ids=str)
def test_codes_stay_apart_as_features_and_as_classes(tmp_path, codes):
    assert groups(values(read(tmp_path, feature(codes * 6)))) == groups(codes * 6)
    dataset = read(tmp_path, target(codes * 6))
    assert set(dataset.classes) == set(codes) and len(values(dataset)) == 6 * len(codes)


DIGITS = st.from_regex(r"0{0,2}[1-3](\.1?0{1,2})?", fullmatch=True)
WORDS = st.sampled_from(["", "NA", "None", "none", "N/A", "?", "-", "null", "Aa", "AA", "aa", "b"])


@settings(max_examples=40, deadline=None)
@given(st.lists(DIGITS, min_size=2, max_size=6) | st.lists(WORDS, min_size=2, max_size=6), st.integers(3, 6))
def test_distinct_cells_stay_apart_or_a_setting_is_named(tmp_path_factory, cells, times):
    folder, cells = tmp_path_factory.mktemp("codes"), cells * times
    try:
        dataset = read(folder, feature(cells))
    except BonesError as error:
        assert "dataset.categorical" in str(error) or "dataset.match_case" in str(error)
        dataset = read(folder, feature(cells), categorical="v", match_case=True)
    # None and none are one word.
    assert groups(values(dataset)) in (
        groups(cells),
        groups([cell.replace("none", "None") for cell in cells]),
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "1.0", "2"] * 4,
        ["0.5", "2"] * 3 + ["0.50", "2"] * 3,
        [f"1.{n}" for n in range(1, 13)],
        [f"{7 * n:05}" for n in range(12)],
    ],
    ids=["retyped", "joined", "sections", "padded"],
)
def test_digits_that_may_be_codes_or_quantities_take_a_setting(tmp_path, cells):
    with pytest.raises(
        BonesError, match=r"on line \d.*dataset\.categorical=\['v'\].*dataset\.numeric=\['v'\]"
    ):
        read(tmp_path, feature(cells))
    assert values(read(tmp_path, feature(cells), numeric="v")).tolist() == list(map(float, cells))
    assert cells_of(read(tmp_path, feature(cells), categorical="v"))["v"].tolist() == cells


def test_classes_that_were_retyped_are_not_doubled(tmp_path):
    text = target(["0", "1"] * 3 + ["0.0", "1.0"] * 3)
    for task in ("auto", "classification"):
        with pytest.raises(BonesError, match=r"dataset\.numeric"):
            read(tmp_path, text, task=task)
        assert read(tmp_path, text, task=task, numeric="label").classes == ("0", "1")


def test_the_letter_case_of_words_is_ignored_and_that_of_codes_is_asked_for(tmp_path):
    assert read(tmp_path, target(["Yes", "yes", "NO", "No", "No", "Yes"] * 2)).classes == ("No", "Yes")
    spellings = ["new client", "New Client", "new\u00a0client", "old"] * 3
    assert groups(values(read(tmp_path, feature(spellings)))) == [0, 0, 0, 1] * 3
    genes = feature(["AA", "Aa", "aa", "B"] * 3)
    with pytest.raises(BonesError, match=r"'Aa' on line 3, and also 'AA'.*dataset\.match_case"):
        read(tmp_path, genes)
    assert [len(read(tmp_path, genes, match_case=case).codebook[0].levels) for case in (True, False)] == [
        4,
        2,
    ]


@pytest.mark.parametrize(
    "form",
    [
        "{} m²",
        "{}cm³",
        "{} m2",
        "{} µg/m³",
        "{}°C",
        "{} km/h",
        "{} L/100 km",
        "{} sq ft",
        "${}",
        "{}%",
        "{} €/m²",
    ],
)
@pytest.mark.parametrize("distinct", [8, 24])
def test_quantities_with_a_unit_are_numbers(tmp_path, form, distinct):
    amounts = [40 + 13 * (row % distinct) for row in range(24)]
    cells = [form.format(amount) for amount in amounts]
    assert values(read(tmp_path, feature(cells))).tolist() == amounts
    assert read(tmp_path, target(cells)).regression


@pytest.mark.parametrize(
    "cells", [["36 months", "60 months"], [f"{n}A" for n in range(5)], ["18-24", "25-34", "65+"]]
)
def test_a_few_labels_with_digits_are_categories(tmp_path, cells):
    assert read(tmp_path, feature(cells * 4)).codebook[0].levels == cells


@pytest.mark.parametrize(
    ("usual", "other"), [("{} kg", "300 g"), ("{}k", "500"), ("{}", "10k"), ("{}", "10²"), ("${}", "€5")]
)
def test_a_number_on_another_scale_is_refused(tmp_path, usual, other):
    with pytest.raises(BonesError, match=f"line 26 has '{other}'"):
        read(tmp_path, feature([*(usual.format(3 * n + 20) for n in range(24)), other]))


def test_words_in_most_rows_do_not_turn_numbers_into_categories(tmp_path):
    cells = [cell for n in range(10) for cell in (37 * n % 100, "refused", "refused")]
    expected = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy()
    with pytest.raises(BonesError, match=r"line 3 has 'refused'.*dataset\.missing=\['refused'\]"):
        read(tmp_path, feature(cells))
    np.testing.assert_array_equal(values(read(tmp_path, feature(cells), missing="refused")), expected)
    np.testing.assert_array_equal(
        values(read(tmp_path, feature(cells).replace("refused", "unknown"))), expected
    )


@pytest.mark.parametrize("separator", "-/.")
@pytest.mark.parametrize("day", [1, 15, 28])
def test_monthly_dates_with_the_year_first_are_not_read_backwards(tmp_path, separator, day):
    months = pd.date_range("2010-01-01", periods=30, freq="5MS") + pd.Timedelta(days=day - 1)
    text = feature(months.strftime(separator.join(["%y", "%m", "%d"])))
    with pytest.raises(BonesError, match=r"dataset\.year_first"):
        read(tmp_path, text)
    assert values(read(tmp_path, text, year_first=True)).tolist() == (months - pd.Timestamp(0)).days.tolist()


@pytest.mark.parametrize("classes", [["a", "b", ""], ["EU", "US", "NA"], ["1.5", "2.25", "?"]], ids=str)
def test_rows_without_a_target_are_left_out_only_on_request(tmp_path, capsys, classes):
    with pytest.raises(BonesError, match=r"4 row.*first on line 4.*dataset\.drop_unlabelled=true"):
        read(tmp_path, target(classes * 4))
    assert len(values(read(tmp_path, target(classes * 4), drop_unlabelled=True))) == 8
    assert "4 more without a target are left out" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize("above", [1, 20, 250])
def test_rows_above_the_header_are_not_lost(tmp_path, form, above):
    rows = [[*cells, "ab"[row % 2]] for row, cells in enumerate(rng().normal(size=(above + 20, 2)).round(3))]
    table = pd.DataFrame([*rows[:above], ["v", "w", "label"], *rows[above:]])

    def content(path):
        with path.open("wb") as file:
            (table.to_csv if form == "csv" else table.to_excel)(file, header=False, index=False)

    with pytest.raises(
        BonesError, match=r"Line 1 .* looks like data" if above < 200 else r"header_line.*no such column"
    ):
        read(tmp_path, content)
    assert len(values(read(tmp_path, content, header_line=above + 1))) == 20


@pytest.mark.parametrize("delimiter", ",;")
def test_named_quantities_above_the_header_are_not_lost(tmp_path, delimiter):
    rows = [f"{name},{index}.5\n" for index, name in enumerate("abcdefghijkl")]
    upper = "".join(rows[:4]) if delimiter == "," else "1.5;2.5\n"
    with pytest.raises(BonesError, match=r"Line 1 .* looks like data"):
        read(tmp_path, f"{upper}name,label\n{''.join(rows[4:])}")


def test_only_a_remark_below_the_table_is_left_out_unasked(tmp_path):
    text = "v,w,label\n" + "Ann Lee,10 kg,x\nBo Kim,20 kg,y\n" * 4
    assert len(values(read(tmp_path, f"{text}Source: the clinic,,\n"))) == 8
    for row in ("Cy Roe,,", ",30 kg,"):
        with pytest.raises(BonesError, match=r"first on line 10.*drop_unlabelled"):
            read(tmp_path, f"{text}{row}\n")


def test_a_pattern_that_repeats_is_not_taken_for_subtotals(tmp_path):
    assert len(values(read(tmp_path, "v,w,label\n" + "a,10,x\nb,20,y\nc,30,x\n" * 10))) == 30


def test_a_first_row_of_data_is_not_taken_for_the_header(tmp_path):
    text = "".join(f"{n}.5,{n + 70},{'other' if n % 2 else 'label'}\n" for n in range(12))
    with pytest.raises(BonesError, match=r"Line 1 .* looks like data"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("cells", "setting"),
    [
        (["AABB", "Aabb", "aabb"] * 4, "match_case"),
        (["cat", "CAT", "A", "a"] * 4, "match_case"),
        (["7", "9.5", "9.50", "12.5"] * 4, "numeric"),
        ([f"13/03/{year}" for year in (29, 33, 61, 70, 82, 64)], "last_year"),
        ([f"{19 + day % 5}-AUG-{day:02}" for day in range(1, 32, 3)], "year_first"),
        ([f"{n}.5 ± 0.{n}" for n in range(30)], "categorical"),
        ([f"[0.{n + 10}]" for n in range(30)], "categorical"),
    ],
)
def test_a_column_with_two_readings_names_the_setting(tmp_path, cells, setting):
    with pytest.raises(BonesError, match=rf"dataset\.{setting}"):
        read(tmp_path, feature(cells))


def test_points_beside_quoted_decimal_commas_may_group_thousands(tmp_path):
    text = "v,rate,label\n" + "".join(
        f'{30 + n}.{111 * n + 101} €,"{40 + n},7",{"ab"[n % 2]}\n' for n in range(8)
    )
    with pytest.raises(BonesError, match=r"dataset\.decimal"):
        read(tmp_path, text)
    assert values(read(tmp_path, text, decimal="comma"))[0] == 30101


def test_excels_accounting_format(tmp_path):
    cells = [" $1,234.50 ", " $(183.19)", " $-   ", "$ (2,000.00)", "$7.25", "$8.00"]
    assert values(read(tmp_path, feature(cells))).tolist() == [1234.5, -183.19, 0, -2000, 7.25, 8]
