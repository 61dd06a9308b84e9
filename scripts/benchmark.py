"""Times BONES beside its peers, on the same model, rows, background and threads.

Usage: python scripts/benchmark.py [PART ...] [--device gpu] [--threads N] [--baseline CHECKOUT]
"""

import argparse
import warnings
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch
from benchmarks.conditional import conditional
from benchmarks.memory import memory
from benchmarks.one_call import beside_shap, one_call
from benchmarks.pairs import pairs
from benchmarks.perceptron import credit, exact, kernelshap
from benchmarks.prompts import prompts
from benchmarks.readme import readme
from benchmarks.rowwise import rowwise
from benchmarks.serving import amortized, serving
from benchmarks.text import text, text_bf16
from benchmarks.trees import trees
from benchmarks.vit import vit

from bones.support.gpu import strict_arithmetic
from bones.support.runtime import (
    choose_device,
    device_name,
    keep_freed_memory,
    processor_name,
)


def main() -> None:
    in_games = conditional, credit, exact, kernelshap, pairs, prompts, rowwise, text, text_bf16, trees, vit
    parts = {
        part.__name__: part for part in (*in_games, serving, amortized, readme, memory, one_call, beside_shap)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--baseline", type=Path, help="another checkout, whose time `readme` compares")
    options = parser.parse_args()
    parts["readme"] = partial(readme, baseline=options.baseline)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    device = choose_device(options.device)
    torch.set_num_threads(options.threads)
    warnings.simplefilter("ignore")
    names = {
        name: name for name in ("torch", "lightgbm", "xgboost", "pandas", "shap", "shapiq", "transformers")
    }
    names["woodelf"] = "woodelf-explainer"
    packages = ", ".join(f"{module} {version(name)}" for module, name in names.items() if find_spec(module))
    print(f"{processor_name()}, {device_name(device)}, {options.threads} thread(s); {packages}")
    print("Unless labelled, times are medians per instance, or (ViT, text) per coalition.")
    # The library's parts come first, since a user's process has the allocator's default settings.
    for name in sorted(options.parts or parts, key=lambda name: parts[name] in in_games):
        if parts[name] in in_games:
            keep_freed_memory()
        with torch.no_grad(), strict_arithmetic(device):
            for line in parts[name](device):
                print(line, flush=True)


if __name__ == "__main__":
    main()
