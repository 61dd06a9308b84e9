"""Loads programs saved by `torch.export`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from bones.support.errors import BonesError


class Exported(nn.Module):
    """An exported program that takes any batch size, and always runs in evaluation mode."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with path.open("rb") as file:
            program = torch.export.load(file)
        names = program.graph_signature.user_inputs
        if len(names) != 1:
            raise BonesError(f"{path} takes {len(names)} inputs, where one tensor of rows is needed.")
        example = next(node.meta["val"] for node in program.graph.nodes if node.name == names[0])
        self.input_dtype = example.dtype
        self.batch, *self.shape = (size if isinstance(size, int) else None for size in example.shape)
        self.program: Any = program.module(check_guards=False)
        _switch_off_training(self.program)

    def train(self, mode: bool = True) -> "Exported":
        """Overrides the method of an exported module, which raises."""
        self.training = False
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` calls this. Export records devices in the graph, so those must be moved too."""
        device = fn(torch.empty(0)).device

        def moved(argument: Any) -> Any:
            return device if isinstance(argument, torch.device) else argument

        for node in self.program.graph.nodes:
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), moved)
        self.program.recompile()
        return super()._apply(fn, recurse)

    def forward(self, rows: Tensor) -> Tensor:
        if self.batch is None:
            return self.program(rows)
        padded = torch.cat([rows, rows[-1:].expand(-len(rows) % self.batch, *rows.shape[1:])])
        outputs = torch.vmap(self.program)(padded.unflatten(0, (-1, self.batch)))
        return outputs.reshape(len(padded), -1)[: len(rows)]


def _switch_off_training(program: Any) -> None:
    """Export records the training mode of dropout and batch norm as an argument of their calls."""
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        for index, argument in enumerate(schema.arguments[: len(node.args)] if schema else ()):
            if argument.name in ("train", "training"):
                node.update_arg(index, False)
    program.recompile()
