"""A user's folder with one Python file and one YAML file."""

import shutil

import pytest

from bones.cli.config.components import build_explainer
from bones.cli.config.folders import compose_config, take_config_dir
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.support.discovery import BUILT_IN
from bones.support.errors import BonesError
from tests.helpers.common import ROOT, stored_runs

EXAMPLE = ROOT / "docs/example"

pytestmark = pytest.mark.usefixtures("forget_modules")


def write_explainer(folder, body):
    (folder / "explainer").mkdir(parents=True)
    (folder / "explainer/mine.yaml").write_text("_target_: mine.Mine\n")
    (folder / "mine.py").write_text(f"import bones\n\nclass Mine(bones.Explainer):\n    {body}\n")


def test_the_example_competes_in_a_sweep(bones, workdir):
    status, out, _ = bones("-m", "explainer=mine,exact", "--config-dir", str(EXAMPLE), "budget=48,4800")
    small, large, *_ = stored_runs(workdir)
    assert status == 0 and "mine budget=4800" in out
    assert (large.data.tags["explainer"], large.data.metrics["inference_model_rows"]) == ("mine", 480_000)
    assert large.data.metrics["l1"] < small.data.metrics["l1"] / 5


def test_the_example_passes_the_check_from_inside_its_folder(bones, workdir):
    shutil.copytree(EXAMPLE, workdir, dirs_exist_ok=True)
    status, out, _ = bones("check", "explainer=mine")
    assert (status, out.count(" pass ")) == (0, 12), out


def test_the_docs_show_the_example_as_it_is():
    page = (ROOT / "docs/own_explainer.md").read_text()
    assert all((EXAMPLE / "explainer" / name).read_text() in page for name in ("mine.py", "mine.yaml"))


def test_nan_fails_the_check_and_the_run_by_name(bones, workdir):
    write_explainer(workdir, "def explain(self, task, x, target, rng): return x * float('nan')")
    status, out, _ = bones("check", "explainer=mine")
    assert status == 1 and "finite values" in out.partition("FAIL")[0].splitlines()[-1]
    status, _, err = bones("explainer=mine")
    assert status == 1 and "Explainer Mine returned values that are NaN" in err
    (run,) = stored_runs(workdir)
    assert run.info.status == "FAILED" and "NaN" in run.data.tags["error"] and not run.data.metrics


def test_a_skipped_run_has_its_reason_and_the_sweep_goes_on(bones, workdir):
    write_explainer(workdir, "explain = None\n    def unsupported(self, task): return 'needs a tree'")
    assert "Skipped mine" in bones("explainer=mine")[1]
    status, out, _ = bones("-m", "explainer=mine,kernelshap")
    _, skipped, other = stored_runs(workdir)
    assert status == 0 and "Skipped mine budget=128: needs a tree" in out
    assert (skipped.data.tags["skipped"], skipped.data.metrics) == ("needs a tree", {})
    assert other.data.metrics["p_l1"] == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def explain(self:", "SyntaxError"),
        ("import no_such_library", "no_such_library"),
        ("pass", "abstract method"),
        ("explain = None; family = 'nueral'", "Did you mean neural?"),
        ("explain = None\n    def __init__(self, depth): pass", "explainer.depth is required"),
    ],
)
@pytest.mark.parametrize("command", [[], ["check"]], ids=["run", "check"])
def test_a_faulty_file_gets_one_line(bones, workdir, command, body, message):
    write_explainer(workdir, body)
    status, _, err = bones(*command, "explainer=mine")
    assert status == 1 and message in err and len(err.splitlines()) == 1


def test_a_users_file_with_a_built_ins_name_is_used_and_not_averaged_with_the_built_in(bones, workdir):
    assert bones("explainer=kernelshap", "instances=2")[0] == 0
    (workdir / "explainer").mkdir()
    (workdir / "explainer/kernelshap.yaml").write_text("_target_: bones.builtin.Permutation\n")
    status, out, err = bones("explainer=kernelshap", "instances=2", "resume=true")
    built_in, own = (run.data for run in stored_runs(workdir))
    assert status == 0 and "used in place of the built-in explainer=kernelshap" in err
    assert own.params["explainer._target_"] == "bones.builtin.Permutation" and "left out" in out
    assert built_in.tags["method_version"] == "1" != own.tags["method_version"]


@pytest.mark.parametrize("job", ["dataset=pet", "dataset=reviews", "dataset=monks training@_global_=brief"])
def test_no_built_in_variant_is_merged_into_a_users_file(workdir, job):
    (workdir / "explainer").mkdir()
    (workdir / "explainer/fastshap.yaml").write_text("_target_: mine.Mine\n")
    built_in = compose_config(
        [*job.split(), "explainer=fastshap"], take_config_dir(["-cd", str(BUILT_IN)])[0]
    )
    own = compose_config([*job.split(), "explainer=fastshap"], take_config_dir([])[0])
    take_config_dir(["-cd", str(BUILT_IN)])
    assert "steps" in built_in.explainer and own.explainer == {"_target_": "mine.Mine"}


@pytest.mark.parametrize("hardware", ["cpu", pytest.param("parallel", marks=pytest.mark.slow)])
def test_a_users_option_goes_on_working_when_a_built_in_takes_its_name(bones, workdir, hardware):
    (workdir / "explainer").mkdir()
    (workdir / "explainer/shap.yaml").write_text("_target_: bones.explainers.control.Random\n")
    (workdir / "config.yaml").write_text("budget: 3\n")
    status, _, err = bones("-m", "dataset=unanimity", "instances=2", "explainer=shap", f"hardware={hardware}")
    (run,) = stored_runs(workdir)
    assert status == 0 and "used in place of the built-in explainer=shap" in err
    assert run.data.tags["family"] == "control" and run.data.params["budget_asked"] == "8d"


class TakesAny(KernelSHAP):
    def __init__(self, **options):
        self.options = options


def test_only_a_built_in_options_null_settings_are_dropped():
    section = {"_target_": f"{__name__}.TakesAny", "clip": None, "depth": None, "background_rows": None}
    assert build_explainer(section).options == {"clip": None, "depth": None}
    with pytest.raises(BonesError, match="backgroud_rows is not a setting"):
        build_explainer({"_target_": f"{KernelSHAP.__module__}.KernelSHAP", "backgroud_rows": None})
