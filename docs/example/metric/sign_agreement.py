from dataclasses import dataclass

from torch import Tensor

from bones import Estimate, Metric, Problem


@dataclass
class SignAgreement(Metric):
    """The fraction of the important players whose attribution has the correct sign."""

    threshold: float = 0.01

    heading = "right signs"
    best = "high"

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        sizes = problem.reference.abs()
        matters = sizes > self.threshold * sizes.sum(1, keepdim=True)
        agrees = estimate.values.sign() == problem.reference.sign()
        return (agrees & matters).sum(1) / matters.sum(1)
