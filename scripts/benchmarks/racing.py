"""Times several ways to do the same work, and prints their ratios."""

from collections.abc import Callable, Iterator
from importlib.resources import files
from pkgutil import resolve_name
from statistics import median
from typing import Any

import torch
import yaml
from torch import Tensor

from bones.support.runtime import (
    Stopwatch,
)


def loader_of(name: str) -> Any:
    section = yaml.safe_load((files("bones.conf") / "dataset" / f"{name}.yaml").read_text())
    section = section.get("dataset", section)
    section.pop("defaults", None)
    return resolve_name(section.pop("_target_"))(**section)


def race(
    runners: dict[str, Callable[[int], Any]], rounds: int, device: torch.device, warm: bool = True
) -> tuple[dict[str, float], dict[str, list[Tensor]]]:
    """Returns the median seconds and every round's results. Runners alternate, so drift affects all."""
    seconds, answers = ({name: [] for name in runners} for _ in range(2))
    for turn in range(-warm, rounds):
        for name, run in runners.items():
            with (clock := Stopwatch(device)).running():
                answer = torch.as_tensor(run(turn + 1)).cpu()
            if turn >= 0:
                seconds[name].append(clock.seconds)
                answers[name].append(answer)
    return {name: median(each) for name, each in seconds.items()}, answers


def agreed(answers: dict[str, list[Tensor]], tolerance: float) -> str:
    gap = max((each[0] - answers["BONES"][0]).abs().max().item() for each in answers.values())
    if not gap <= tolerance:
        raise SystemExit(f"The answers differ by {gap:.1e}.")
    return f"answers agree to {gap:.0e}"


def lines(
    title: str, seconds: dict[str, float], count: int, peer: str | None, notes: dict[str, str]
) -> Iterator[str]:
    yield title
    for name, each in seconds.items():
        ratio = f"{seconds[peer] / each:8.1f} x {peer}" if peer in seconds and name != peer else ""
        yield f"  {name:<20}{1000 * each / count:12.3f} ms{ratio:<32}{notes.get(name, '')}"
