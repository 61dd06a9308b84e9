"""The commands behind tests/tracking/released/archives/a0c5a14.tar.xz.

To keep the same of a later release, run this from its checkout:
python -m tests.tracking.released.jobs ARCHIVE
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

USER = Path(__file__).with_name("user")

MONKS = "instances=5 game.background=10 budget=16 blackbox.hidden=[16,16] blackbox.steps=300"
LOANS = "dataset=csv dataset.path=loans.csv dataset.target=default instances=3 game.background=8 budget=12"
IMAGES = (
    "dataset=image_folder dataset.path=squares instances=2 game.grid=2 budget=8 blackbox=vit_tiny "
    "++blackbox.options={depth:1,embed_dim:8,num_heads:2,patch_size:4} blackbox.path=vit.safetensors "
    "blackbox.size=24 blackbox.resize=null blackbox.precision=fp32 blackbox.head_steps=60"
)
SWEEPS = {
    "samplers": f"{MONKS} explainer=exact,permutation,kernelshap,monte_carlo,leverage_shap,odd_gp,random",
    "white boxes": f"{MONKS} explainer=deepshap,gradient_shap,dasp,unbiased_kernelshap,shapiq",
    "neural": f"{MONKS} explainer=fastshap,amortized explainer.steps=3 explainer.batch_size=16",
    "plug-ins": f"{MONKS} explainer=mine,members budget=24 seed=1",
    "games": f"{MONKS} game.removal=baseline,surrogate game.surrogate_steps=20 game.output=logit "
    "game.target=label reference.mode=sampled reference.budget=32 metric=[l1,l2,kendall,exclusion_auc]",
    "own options": "dataset=robots blackbox=narrow metric=[l1,l2,kendall,absolute] "
    "instances=3 problem_seed=2",
    "text cells": f"{LOANS} blackbox.hidden=[8] blackbox.steps=50 explainer=exact,deepshap,dasp",
    "trees": f"{LOANS} blackbox=gbt blackbox.trees=5 game.output=probability,logit",
    "own models": f"{LOANS} blackbox=python blackbox.model._target_=models.risk,models.score "
    "game.output=logit",
    "images": f"{IMAGES} explainer=kernelshap,deepshap,gradient_shap,amortized",
    "image plug-in": f"{IMAGES} explainer=members budget=24",
    "image networks": f"{IMAGES} explainer=fastshap,vit_shapley explainer.steps=2 explainer.width=4",
    "image games": f"{IMAGES} game.removal=baseline,surrogate game.surrogate_steps=2",
}


def arguments(name):
    return ["-m", *SWEEPS[name].split(), "hardware=cpu", "hardware.threads=1", "tracking.summary=false"]


def write_archive(archive):
    import timm
    from safetensors.torch import save_file

    from tests.helpers.loans import loans
    from tests.helpers.pictures import draw_squares

    with TemporaryDirectory() as name, tarfile.open(archive, "w:xz") as members:
        folder = Path(shutil.copytree(USER, name, dirs_exist_ok=True))
        loans(60).to_csv(folder / "loans.csv", index=False)
        draw_squares(folder / "squares", each=5)
        sizes = {"img_size": 24, "depth": 1, "embed_dim": 8, "num_heads": 2, "patch_size": 4}
        vit = timm.create_model("vit_tiny_patch16_224", num_classes=0, **sizes)
        save_file(vit.state_dict(), folder / "vit.safetensors")
        environment = os.environ | {"BONES_CACHE": str(folder / "cache")}
        commands = [["-m", "bones", *arguments(sweep)] for sweep in SWEEPS]
        program = "import sys; sys.path.append('explainer'); import program"
        for command in [*commands, ["-c", program, "library.npz"]]:
            subprocess.run([sys.executable, *command], cwd=folder, env=environment, check=True)
        for lock in folder.rglob("*.lock"):
            lock.unlink()
        for each in (
            "mlflow.db",
            "mlartifacts",
            "cache",
            "loans.csv",
            "squares",
            "vit.safetensors",
            "library.npz",
        ):
            members.add(folder / each, each)


if __name__ == "__main__":
    write_archive(sys.argv[1])
