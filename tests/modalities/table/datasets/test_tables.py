import numpy as np
import pytest
import torch

from bones.cli.config.components import build
from bones.modalities.table.datasets.uci import Monks
from bones.models.training.batches import shuffled_batches
from tests.helpers.common import rng, settings


def load(name, seed=0):
    return build("dataset", settings(f"dataset={name}")["dataset"]).load(rng(seed))


def whole_table(name):
    return build("dataset", settings(f"dataset={name}")["dataset"]).read()


def test_monks_follows_its_rule():
    dataset = Monks().load(rng())
    assert (len(dataset.train), len(dataset.validation)) == (302, 130)
    x = torch.cat([dataset.train.x, dataset.validation.x])
    labels = torch.cat([dataset.train.labels, dataset.validation.labels])
    assert len(x.unique(dim=0)) == 432
    assert torch.equal(labels.bool(), (x[:, 0] == x[:, 1]) | (x[:, 4] == 1))
    assert labels.sum() == 216


@pytest.mark.real_data
def test_monks_equals_the_published_file(real_data):
    published = np.loadtxt(real_data / "monks/monks-1.test", usecols=range(7))
    features, labels = Monks().read()
    np.testing.assert_array_equal(np.column_stack([labels, features]), published)


def test_the_seed_decides_the_split():
    assert load("monks").digest == load("monks").digest != load("monks", seed=1).digest


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "sizes", "rows", "positives", "column", "first_value"),
    [
        ("wbc", (436, 110, 9), 683, 239, "Bland Chromatin", 3),
        ("census", (20838, 5210, 12), 32561, 7841, "Capital Gain", 2174),
        ("credit", (19200, 4800, 23), 30000, 6636, "BILL_AMT2", 3102),
        ("magic", (12172, 3044, 10), 19020, 6688, "fAlpha", 40.092),
    ],
)
def test_the_tables_are_the_papers(real_data, name, sizes, rows, positives, column, first_value):
    dataset = load(name)
    assert (len(dataset.train), len(dataset.validation), len(dataset.columns)) == sizes
    assert dataset.train.x.isfinite().all()
    features, labels = whole_table(name)
    assert (len(features), labels.sum(), features[column].iloc[0]) == (rows, positives, first_value)


@pytest.mark.real_data
def test_census_has_shaps_columns_and_codes(real_data, monkeypatch):
    import shap

    monkeypatch.setattr(shap.datasets, "cache", lambda *_: str(real_data / "census/adult.data"))
    expected, expected_labels = shap.datasets.adult()
    features, labels = whole_table("census")
    assert list(features) == list(expected)
    np.testing.assert_array_equal(features, expected)
    np.testing.assert_array_equal(labels, expected_labels)


def test_the_typical_row_of_coded_columns_is_a_real_category():
    dataset = Monks().load(rng())
    commonest = [np.bincount(column.long()).argmax() for column in dataset.train.x.T]
    assert dataset.typical_row().tolist() == [commonest]


def test_batches_are_full_and_even_when_the_table_is_smaller_than_one():
    batches = shuffled_batches(rows=3, size=8, rng=rng())
    drawn = [next(batches) for _ in range(3)]
    assert [len(batch) for batch in drawn] == [8, 8, 8]
    assert torch.cat(drawn).bincount().tolist() == [8, 8, 8]
