import importlib
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import settings

REAL_DATA = os.environ.get("BONES_DATA")
REAL_FILES = (
    "monks/monks-1.test",
    "wbc/breast-cancer-wisconsin.data",
    "census/adult.data",
    "credit/data.csv",
    "magic/magic04.data",
    "imagenette/val",
    "pet/images",
    "pet/annotations",
    "sentiment/imdb_labelled.txt",
)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the tests that would be skipped")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Not allowed under --no-skips: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Keeps the tests away from the user's cache, data and runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BONES_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("BONES_DATA", str(tmp_path_factory.mktemp("data")))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "HYDRA_FULL_ERROR", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def real_data(request, monkeypatch):
    """Checks for the files first, since a loader would download a missing one."""
    if request.node.get_closest_marker("real_data") is None:
        return None
    if not REAL_DATA or not all((Path(REAL_DATA) / name).exists() for name in REAL_FILES):
        pytest.skip("needs BONES_DATA, a folder that holds the benchmark's files")
    monkeypatch.setenv("BONES_DATA", REAL_DATA)
    return Path(REAL_DATA)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BONES_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def workdir(tmp_path, monkeypatch, empty_database):
    """A working directory with an empty store, copied because creating one takes seconds."""
    folder = tmp_path / "work"
    folder.mkdir()
    shutil.copy(empty_database, folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def bones(workdir, capsys, monkeypatch):
    """Runs the command line in this process, and returns (status, stdout, stderr)."""
    import logging
    import signal

    from bones.cli import main

    # Drawing a report after every sweep would take most of these tests' time. Real processes do test it.
    monkeypatch.setattr("bones.tracking.ui.summary.log_summary", lambda *_: None)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["bones", *arguments])
        handlers, on_sigterm = logging.root.handlers[:], signal.getsignal(signal.SIGTERM)
        try:
            with pytest.raises(SystemExit) as stop:
                main()
        finally:
            logging.root.handlers[:] = handlers
            logging.captureWarnings(False)
            signal.signal(signal.SIGTERM, on_sigterm)
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, f"{err}{code}\n") if isinstance(code, str) else (code, out, err)

    return run


@pytest.fixture
def forget_modules(monkeypatch, tmp_path):
    """Yields a function that unloads the modules of the user's folders, as if in a new process."""

    def forget():
        for name, module in list(sys.modules.items()):
            path = vars(module).get("__file__") or "" if isinstance(module, ModuleType) else ""
            if path.startswith((str(tmp_path), str(Path(__file__).parent.parent / "docs"))):
                del sys.modules[name]
        importlib.invalidate_caches()

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield forget
    forget()


@pytest.fixture
def untrained_encoder(tmp_path, monkeypatch):
    """Random weights for the U-Net's encoder, in place of a download."""
    import timm
    from safetensors.torch import save_file

    file = tmp_path / "encoder.safetensors"
    save_file(timm.create_model("resnet18").state_dict(), file)
    monkeypatch.setattr("bones.modalities.image.explainers.unet_fastshap.hub_file", lambda *_: file)


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """The overrides for a folder of small pictures."""
    from tests.helpers.pictures import draw_squares

    return "dataset=image_folder", f"dataset.path={draw_squares(tmp_path_factory.mktemp('squares'))}"


@pytest.fixture(scope="session")
def tiny_text(tmp_path_factory):
    """The overrides for a few hundred synthetic reviews, and a tiny DistilBERT trained on them."""
    from tests.modalities.text.models import reviews, save_model, save_table

    folder = tmp_path_factory.mktemp("text")
    data = save_table(folder / "reviews.csv", reviews(300))
    return *data, *save_model(folder / "model", "distilbert", steps=150), "game.spans=4"
