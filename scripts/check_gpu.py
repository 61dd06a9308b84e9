"""Checks each GPU path against the CPU's values on synthetic data, and times it.

Usage: python scripts/check_gpu.py [PREFIX ...] [--output FILE] [--device cpu] [--small]

It runs from a checkout with no install. A check that needs a missing package is skipped, with that
package's name. The exit status is 0 only if some check passed, and every other passed or was skipped.
"""

import argparse
import os
import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent


def use_checkout() -> None:
    """Imports `bones` from this checkout, and maps `conf/` to `bones.conf` as an install does."""
    sys.path.insert(0, str(ROOT))
    if find_spec("bones.conf") is None:
        spec = spec_from_file_location("bones.conf", ROOT / "conf" / "__init__.py")
        assert spec is not None
        sys.modules[spec.name] = module_from_spec(spec)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help="of the checks' names (default: all)")
    parser.add_argument("--output", type=Path, default=Path("outputs/check_gpu.jsonl"), help="the results")
    parser.add_argument("--device", default="gpu", choices=["gpu", "cpu"], help="cpu tests this script")
    parser.add_argument("--small", action="store_true", help="tiny sizes, whose times mean nothing")
    parser.add_argument("--minutes", type=float, default=7, help="no check starts later (default: 7)")
    options = parser.parse_args(arguments)

    use_checkout()
    from gpu_checks import device, explainers, games, problems, training
    from gpu_checks.runner import Context, run_checks

    from bones.support.errors import BonesError
    from bones.support.runtime import choose_device

    checks = device.CHECKS | games.CHECKS | explainers.CHECKS | training.CHECKS | problems.CHECKS
    if unknown := [each for each in options.prefixes if not any(name.startswith(each) for name in checks)]:
        parser.error(f"no check's name starts with {unknown[0]!r}")
    checks = {name: each for name, each in checks.items() if name.startswith(tuple(options.prefixes or [""]))}
    try:
        chosen = choose_device(options.device)
    except BonesError as error:
        parser.exit(2, f"There is no GPU to check. {error}\n")
    with TemporaryDirectory() as folder:
        os.environ["BONES_CACHE"] = folder  # A cached result would replace the GPU's own.
        context = Context(chosen, options.small, Path(folder))
        return 0 if run_checks(checks, context, options.output, 60 * options.minutes) else 1


if __name__ == "__main__":
    sys.exit(main())
