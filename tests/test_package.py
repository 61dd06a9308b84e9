import doctest
import subprocess
import sys
import tomllib

import pytest

import bones as package
from tests.helpers.common import ROOT


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_every_subpackage_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in (ROOT / "bones").rglob("*.py")}
    assert set(listed) == found | {"bones.conf"}


def test_the_public_names_load():
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__


def test_help_imports_nothing_heavy():
    loaded = modules_after("from bones.cli import _dispatch; _dispatch(['--help'], False)")
    assert "bones.cli.commands.help" in loaded
    assert not loaded & {"torch", "hydra", "mlflow", "numpy", "pandas"}


def test_a_sampler_needs_neither_hydra_nor_mlflow_nor_lightning():
    loaded = modules_after(
        "import bones.library, bones.modalities.table.blackboxes.mlp, bones.modalities.table.datasets.uci"
    )
    assert "torch" in loaded
    assert not loaded & {"hydra", "omegaconf", "mlflow", "pytorch_lightning", "timm"}


def test_a_samplers_job_on_a_cached_table_imports_neither_lightning_nor_timm(bones):
    bones("instances=5")
    loaded = modules_after("from bones.cli import _dispatch; assert not _dispatch(['instances=5'], False)")
    assert "mlflow" in loaded and not loaded & {"pytorch_lightning", "timm", "lightgbm", "sklearn"}


@pytest.mark.parametrize("name", package.__all__)
def test_each_public_name_has_an_example_that_runs(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(getattr(package, name), globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0 and failed == 0
