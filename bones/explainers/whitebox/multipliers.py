"""Traverses a traced model to compute DeepLIFT's multipliers between an instance and a baseline."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from bones.explainers.whitebox.rules import Activations, Rule, rule_for, select_field
from bones.explainers.whitebox.tracing import trace

aten = torch.ops.aten

_SHAPE_ONLY = {aten.zeros_like, aten.ones_like, aten.full_like, aten.empty_like}
_SHAPE_ONLY |= {aten.new_zeros, aten.new_ones, aten.new_full, aten.new_empty}
# Batching changes strides, which `view` depends on; and a detached value still depends on the input.
_REPLACEMENTS = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.detach.default: aten.clone.default,
}


class NoRuleError(Exception):
    """Some operations have no DeepLIFT rule. The message lists their names."""


class Multipliers:
    """The multipliers of a function [1, ...] -> [1, C]. Operations that ignore the input need no rule."""

    def __init__(self, function: Callable[[Tensor], Tensor], example: Tensor) -> None:
        self.module = trace(function, example)
        self._rules: dict[Node, Rule | None] = {}
        for node in self.module.graph.nodes:
            if node.op == "placeholder":
                self._rules[node] = None
            elif node.op == "call_function" and self._depends_on_input(node):
                self._rules[node] = self._rule(node)
        lacking = (node for node, rule in self._rules.items() if not rule and node.op != "placeholder")
        missing = {str(node.target) for node in lacking}
        if missing:
            raise NoRuleError(", ".join(sorted(missing)))

    def __call__(self, x: Tensor, baselines: Tensor, weights: Tensor) -> Tensor:
        """Maps x [B, ...] and baselines [b, ...] to multipliers [B, b, ...] of the outputs' weighted sum."""

        def of_pair(instance: Tensor, weight: Tensor, baseline: Tensor) -> Tensor:
            def linearised(carrier: Tensor) -> Tensor:
                return (self._walk(Activations(instance[None], baseline[None], carrier[None])) * weight).sum()

            return torch.func.grad(linearised)(instance)

        return torch.vmap(torch.vmap(of_pair, (None, None, 0)), (0, 0, None))(x, weights, baselines)

    def _depends_on_input(self, node: Node) -> bool:
        reads_values = getattr(node.target, "overloadpacket", None) not in _SHAPE_ONLY
        return reads_values and any(each in self._rules for each in node.all_input_nodes)

    def _rule(self, node: Node) -> Rule | None:
        if any(isinstance(each, Node) and each in self._rules for each in node.kwargs.values()):
            return None
        if node.target is operator.getitem:
            return lambda operation, arguments, output: operation(*select_field(arguments, "carrier"))
        varying = [isinstance(each, Node) and each in self._rules for each in node.args]
        return rule_for(node.target, varying, dict(node.kwargs))

    def _walk(self, row: Activations) -> Tensor:
        values: dict[Node, Any] = {}
        for node in self.module.graph.nodes:
            arguments: Any = map_arg(node.args, values.__getitem__)
            if node.op == "placeholder":
                values[node] = row
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(self.module)
            elif node.op == "call_function":
                keywords: Any = map_arg(node.kwargs, values.__getitem__)
                operation = partial(_REPLACEMENTS.get(node.target, node.target), **keywords)
                values[node] = operation(*select_field(arguments, "instance"))
                if rule := self._rules.get(node):
                    output = Activations(values[node], operation(*select_field(arguments, "baseline")), None)
                    values[node] = replace(output, carrier=rule(operation, arguments, output))
        return select_field(arguments, "carrier")[0]
