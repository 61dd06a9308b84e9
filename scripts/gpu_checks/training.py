"""Training under Lightning: the neural explainers of tables, and checkpoints."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import torch
from torch import Tensor, nn

from bones.games.game import of_class
from bones.models.model import Model
from bones.models.networks.mlp import dense_layers
from bones.support.gpu import strict_arithmetic
from bones.support.runtime import CPU, seeded_torch, stream
from gpu_checks.explainers import built_in, explained, on_table
from gpu_checks.runner import (
    DEEP_FLOAT32,
    TRAINED,
    Check,
    Context,
    Measurement,
    against_cpu,
    relative_error,
    require,
)
from gpu_checks.synthetic import mlp, normal, table_task

_STEPS, _INTERRUPTED_AT = 20, 10


def briefly_trained(name: str, context: Context, **settings: object) -> Measurement:
    """Training amplifies rounding, so only a short run can match the CPU's values."""
    return on_table(name, TRAINED, context, steps=context.size(30, 3), width=32, **settings)


def soap(context: Context) -> Measurement:
    """SOAP's eigenvectors differ between devices, so each device's result is compared with exact values."""
    x, background = normal("x", 16, 4), normal("b", 10, 4)

    def prepare(device: torch.device) -> Callable[[], Tensor]:
        explainer = built_in("amortized", steps=300, labelled_rows=2000, walks=10, width=32)
        return partial(
            explained, explainer, table_task(Model(mlp((4, 16, 2))), background, 1, device), x.to(device)
        )

    exact = table_task(Model(mlp((4, 16, 2))), background, 1, CPU).game.shapley_values(x)
    return against_cpu(context, prepare, 0.15, of_class(exact, torch.arange(16) % 2))


def _trained(device: torch.device, dropout: float, folder: Path | None, stop: int | None = None) -> Tensor:
    """Returns a classifier's weights after training, which is interrupted at the step `stop`."""
    from bones.models.training.loop import Schedule, SupervisedLearner
    from bones.support.checkpoints import resumable

    made = []

    def batch(step: int) -> tuple[Tensor, Tensor]:
        if step == stop:
            raise InterruptedError
        made.append(step)
        x = normal(f"batch {step}", 64, 6).float().to(device)
        return x, (x[:, 0] > x[:, 1]).long()

    with strict_arithmetic(device), seeded_torch(stream(0, "training")), resumable(folder):
        network = nn.Sequential(*dense_layers((6, 32, 2), nn.Tanh, dropout)).to(device)
        learner = SupervisedLearner(network, Schedule(_STEPS, 0.01), lambda *_: None)
        learner.learn_resumably((partial(batch, step) for step in count()), device)
    require(folder is None or made[0] > 0, "training started again, and not from its checkpoint")
    return nn.utils.parameters_to_vector(network.parameters()).cpu()


def checkpoint(starts_on_cpu: bool, ends_on_cpu: bool, context: Context) -> Measurement:
    """Compares a resumed run with an uninterrupted one. Even dropout's random numbers must be equal."""
    first, second = (CPU if on_cpu else context.device for on_cpu in (starts_on_cpu, ends_on_cpu))
    dropout, folder = 0.5 if first == second else 0, Path(mkdtemp(dir=context.folder))
    with patch.dict(os.environ, BONES_CHECKPOINT_SECONDS="1e-9"), suppress(InterruptedError):
        _trained(first, dropout, folder, _INTERRUPTED_AT)
    error = relative_error(_trained(second, dropout, folder), _trained(second, dropout, None))
    return Measurement(error, 0 if first == second else DEEP_FLOAT32)


CHECKS: dict[str, Check] = {
    "training/fastshap": partial(briefly_trained, "fastshap"),
    "training/fastshap_surrogate": partial(briefly_trained, "fastshap_surrogate", surrogate_steps=10),
    "training/amortized, AdamW": partial(briefly_trained, "amortized", optimizer="adamw", labelled_rows=256),
    "training/amortized, SOAP": soap,
    "training/checkpoint": partial(checkpoint, False, False),
    "training/checkpoint from the CPU": partial(checkpoint, True, False),
    "training/checkpoint to the CPU": partial(checkpoint, False, True),
}
