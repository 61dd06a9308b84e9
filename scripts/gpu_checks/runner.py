"""Compares a device with the CPU, and records each check's result as soon as it ends."""

import json
import platform
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bones.support.console import relayed
from bones.support.errors import describe
from bones.support.gpu import strict_arithmetic
from bones.support.runtime import CPU, Stopwatch, device_name, has_bf16, processor_name

# Tolerances, as shares of the largest expected value. TF32 errs by about 3e-4, and so fails the first two.
FLOAT32, DEEP_FLOAT32, TRAINED, BF16 = 2e-5, 1e-4, 1e-2, 0.1


class NotApplicableError(Exception):
    """The device lacks what the check is about."""


@dataclass(frozen=True)
class Context:
    """The `device` under test, and a `folder` for temporary files."""

    device: torch.device
    is_small: bool
    folder: Path

    def size(self, full: int, small: int) -> int:
        return small if self.is_small else full

    def require_gpu(self) -> None:
        if self.device.type != "cuda":
            raise NotApplicableError("needs a GPU")

    def require_bf16(self) -> None:
        if not has_bf16(self.device):
            raise NotApplicableError("needs hardware with bf16")


@dataclass(frozen=True)
class Measurement:
    """A check passes if its `error` is at most its `tolerance`. Times are those of a second, warm call."""

    error: float
    tolerance: float
    seconds: float | None = None
    cpu_seconds: float | None = None
    note: str = ""


Check = Callable[[Context], Measurement]
Prepare = Callable[[torch.device], Callable[[], Tensor]]
"""Sets up on a device, and returns the work to time."""


def against_cpu(
    context: Context, prepare: Prepare, tolerance: float, expected: Tensor | None = None
) -> Measurement:
    """Returns the device's error against the CPU, or the larger of their errors against `expected`."""
    found, seconds = timed(prepare, context.device)
    on_cpu, cpu_seconds = (found, seconds) if context.device == CPU else timed(prepare, CPU)
    if expected is None:
        error = relative_error(found, on_cpu)
    else:
        error = relative_error(torch.stack([found, on_cpu]), torch.stack([expected, expected]))
    return Measurement(error, tolerance, seconds, cpu_seconds)


def timed(prepare: Prepare, device: torch.device) -> tuple[Tensor, float]:
    """Returns the values, moved to the CPU, and the warm time. Two calls must agree bit for bit."""
    with strict_arithmetic(device):
        work = prepare(device)
        first = work()
        with (clock := Stopwatch(device)).running():
            second = work()
    require(bool(first.isfinite().all()), f"some values on {device} are NaN or infinite")
    require(torch.equal(first, second), f"two calls on {device} differ")
    return second.detach().cpu().double(), clock.seconds


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Returns the largest difference relative to the largest expected value, or NaN if all are zero."""
    require(found.shape == expected.shape, f"the shape is {list(found.shape)}, not {list(expected.shape)}")
    return ((found.double() - expected).abs().max() / expected.abs().max()).item()


def noted(measurement: Measurement, note: str) -> Measurement:
    return replace(measurement, note=note)


def require(condition: bool, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def run_checks(checks: Mapping[str, Check], context: Context, output: Path, most_seconds: float) -> bool:
    """Returns whether no check failed. It writes the machine, each result and the totals to `output`."""
    started, counts = time.monotonic(), Counter[str]()
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("w", encoding="utf-8", buffering=1) as file:
        machine = _machine(context)
        print(json.dumps(machine), file=file)
        print(", ".join(f"{key}: {value}" for key, value in machine.items()))
        print(f"{'':8}{'check':44}{'error':>9}{'limit':>9}{'device s':>10}{'CPU s':>10}", flush=True)
        for name, check in checks.items():
            is_late = time.monotonic() - started >= most_seconds
            result = {"status": "not run", "note": "out of time"} if is_late else _result(check, context)
            counts[result["status"]] += 1
            print(json.dumps({"check": name} | result), file=file)
            print(_line(name, result), flush=True)
        seconds = round(time.monotonic() - started)
        print(json.dumps({"totals": counts, "seconds": seconds}), file=file)
    print(f"{', '.join(f'{n} {status}' for status, n in counts.items())} in {seconds} s. See {output}.")
    return counts["passed"] > 0 and counts["passed"] + counts["skipped"] == len(checks)


def _machine(context: Context) -> dict[str, Any]:
    return {
        "device": device_name(context.device),
        "processor": processor_name(),
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "size": "small" if context.is_small else "full",
    }


def _result(check: Check, context: Context) -> dict[str, Any]:
    """Runs a check and records its warnings. Status lines go to a file, since printing needs rich."""
    log, started = context.folder / "status.jsonl", time.monotonic()
    log.write_text("", encoding="utf-8")
    with warnings.catch_warnings(record=True, action="always") as caught, relayed(log, ""):
        result = _outcome(check, context)
    lines = [json.loads(line)[0] for line in log.read_text(encoding="utf-8").splitlines()]
    messages = [line for line in lines if line.startswith("Warning")]
    messages += [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
    return result | {"warnings": sorted(set(messages)), "total_seconds": time.monotonic() - started}


def _outcome(check: Check, context: Context) -> dict[str, Any]:
    try:
        measured = check(context)
    except NotApplicableError as reason:
        return {"status": "skipped", "note": str(reason)}
    except Exception as error:
        if package := _missing_package(error):
            return {"status": "skipped", "note": f"needs {package}"}
        return {"status": "failed", "note": describe(error)[:300], "traceback": traceback.format_exc()}
    return {"status": "passed" if measured.error <= measured.tolerance else "failed"} | asdict(measured)


def _missing_package(error: BaseException | None) -> str | None:
    """Returns the uninstalled package that caused the error. A missing module of BONES is a failure."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    package = (error.name or "").partition(".")[0] if error else ""
    return package if package and find_spec(package) is None else None


def _line(name: str, result: Mapping[str, Any]) -> str:
    formats = {
        "error": (9, ".1e"),
        "tolerance": (9, ".1e"),
        "seconds": (10, ".4f"),
        "cpu_seconds": (10, ".4f"),
    }
    cells = "".join(
        " " * width if result.get(key) is None else f"{result[key]:{width}{form}}"
        for key, (width, form) in formats.items()
    )
    line = f"{result['status']:8}{name:44}{cells}  {result['note']}".rstrip()
    return "\n".join([line, *(f"{'':10}{each[:160]}" for each in result.get("warnings", ()))])
