"""A saved configuration does not depend on where a class is defined."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hydra.utils import get_class

from bones import builtin
from bones.cli.config.components import build_method
from bones.support.discovery import built_in_targets
from bones.tracking.migrate import migrate_target
from tests.helpers.common import ROOT

RELEASED = (ROOT / "tests/tracking/released/targets.txt").read_text().split()


def test_every_target_in_the_configuration_is_a_stable_name_of_exactly_one_class():
    assert {f"bones.builtin.{name}" for name in dir(builtin)} == built_in_targets()
    assert [get_class(f"bones.builtin.{name}").__name__ for name in dir(builtin)] == dir(builtin)


def test_every_class_that_a_release_saved_keeps_its_name():
    """If you rename a built-in class, `migrate_target` must map the old name to the new one."""
    assert len(RELEASED) > 70 and set(map(migrate_target, RELEASED)) <= built_in_targets()


@pytest.mark.parametrize("target", ["mine.KernelSHAP", "bonesish.MLP", "bones.modalities.new.Loader", None])
def test_other_targets_are_left_alone(target):
    assert migrate_target(target) == target


def test_a_class_that_no_option_names_has_no_stable_name():
    assert not hasattr(builtin, "Explainer")


class Wrapper(builtin.Random):
    def __init__(self, inner):
        self.inner = inner


def test_an_old_target_inside_a_users_settings_is_built_and_stays_in_the_label():
    inner = {"_target_": "bones.data.monks.Monks"}
    method = build_method("mine", {"_target_": f"{__name__}.Wrapper", "inner": inner}, 8)
    assert isinstance(method.explainer.inner, builtin.Monks)
    assert method.label == 'mine inner={"_target_":"bones.data.monks.Monks"}'


def test_the_first_process_converts_a_configuration_without_torch_or_mlflow():
    script = "import sys, bones.cli.config.settings as settings; settings.migrate_config({})\n"
    script += "print({'torch', 'mlflow', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_moved_class_breaks_no_saved_configuration(tmp_path):
    package = shutil.copytree(ROOT / "bones", tmp_path / "bones", ignore=shutil.ignore_patterns("v1"))
    shutil.copytree(ROOT / "conf", package / "conf")
    old = Path(sys.modules[builtin.Monks.__module__].__file__).relative_to(ROOT)
    (tmp_path / old).rename(package / "support/elsewhere.py")
    script = """if True:
        import sys
        from bones.cli.config.components import build
        for target in ("bones.builtin.Monks", "bones.data.monks.Monks", "bones.modalities.table.monks.Monks"):
            print(type(build("dataset", {"_target_": target})).__module__)
        print("mlflow" in sys.modules)
    """
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert printed.split() == [*["bones.support.elsewhere"] * 3, "False"]
