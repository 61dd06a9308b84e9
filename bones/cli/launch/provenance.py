"""What a run was made with: packages, source and machine."""

import json
import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from bones.support.gpu import gpu_names
from bones.support.runtime import processor_name

_PACKAGES = (
    "bones torch numpy pandas pytorch-lightning timm pillow lightgbm xgboost scikit-learn shap shapiq "
    "mlflow hydra-core"
)


@cache
def provenance() -> dict[str, str]:
    """The tags `versions`, `git_commit` and `hardware`."""
    versions = []
    for name in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(name)}")
    return {
        "versions": ", ".join([*versions, f"python {platform.python_version()}"]),
        "git_commit": _commit(),
        "hardware": ", ".join([processor_name(), f"{os.cpu_count()} cores", *gpu_names(), platform.system()]),
    }


def _commit() -> str:
    """Of BONES itself: its checkout's, or else the one that pip installed."""
    checkout = Path(__file__).parents[3]
    with suppress(OSError, subprocess.CalledProcessError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(command, cwd=checkout, stderr=subprocess.PIPE, text=True).strip()
    with suppress(KeyError, PackageNotFoundError):
        origin = json.loads(distribution("bones").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return "unknown"
