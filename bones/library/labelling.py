"""Turns an estimate's tensors into an `Explanation` with the user's labels."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from bones.explainers.base import Estimate
from bones.library.instances import instance_of, joined
from bones.library.results import Explanation
from bones.problem.call import LazyFrame, ResultLabels
from bones.problem.plan import Plan


class Labeller:
    """Builds the explanations of one problem. The constructor does the work that they share."""

    def __init__(self, plan: Plan, method: str, reason: str = "") -> None:
        self._terms, self._owners = pd.Index(plan.term_names), plan.players.owners().numpy()
        self._sizes = np.bincount(self._owners.ravel())
        groups = np.flatnonzero(self._sizes > 1)
        self._members = {plan.players.names[each]: np.flatnonzero(self._owners == each) for each in groups}
        self._names: dict[str, Any] = {"output": plan.output.name, "method": method, "reason": reason}
        self._names |= {
            "index": plan.index.name,
            "order": plan.index.order,
            "distribution": plan.distribution_kind,
        }

    def explanation(
        self, estimate: Estimate, target: Tensor, empty: Tensor, full: Tensor, labels: ResultLabels
    ) -> Explanation:
        """Labels an estimate [n, terms] with its rows' classes and the values of their two ends, all [n]."""
        index, data = pd.RangeIndex(len(target)) if labels.index is None else labels.index, labels.data

        def table(values: Tensor) -> pd.DataFrame:
            # pandas stores an axis's name in the index object, which explanations must therefore not share.
            return pd.DataFrame(values.numpy(), index, self._terms.view(), copy=False)

        def later(values: Tensor | None) -> Any:
            return None if values is None else LazyFrame(self._terms, partial(table, values))

        def array(values: Tensor | None) -> Any:
            return None if values is None else values.numpy(force=True)

        members = (
            {} if data is None else {name: tuple(data.columns[each]) for name, each in self._members.items()}
        )
        by_feature = estimate.values.numpy().take(self._owners, axis=1)
        if self._members:
            by_feature /= self._sizes[self._owners]
        whole = Explanation(
            values=table(estimate.values),
            target=array(target),
            empty=array(empty),
            full=array(full),
            standard_errors=later(estimate.standard_errors),
            background_errors=later(estimate.background_errors),
            distribution_errors=later(estimate.distribution_errors),
            at_cap=array(estimate.at_cap),
            fell_back=array(estimate.fell_back),
            array=labels.reshape(by_feature),
            data=data,
            groups=members,
            classes=labels.classes,
            **self._names,
        )
        if not labels.shown:
            return whole
        return joined([instance_of(whole, *each) for each in enumerate(labels.shown)], list(index))
