"""On a GPU, the perceptron's own kernel is used only where it is quicker than torch."""

import pytest

from bones.games.kernels.perceptron import TorchBlocks, kernel_for
from bones.support.runtime import Stopwatch
from tests.helpers.common import normal


class OwnKernel(TorchBlocks):
    pass


@pytest.mark.parametrize(
    ("seconds", "winner"), [([1], OwnKernel), ([3], TorchBlocks), ([100, 100, 1], OwnKernel)], ids=str
)
def test_the_quicker_kernel_is_chosen_however_slow_its_first_calls(gpu, monkeypatch, capsys, seconds, winner):
    """The clock is made up. torch takes 2 s a call, and the other kernel `seconds`, repeating the last."""
    spent, compute, coming = [], TorchBlocks.__call__, iter(seconds)

    def charged(kernel, *arguments):
        spent.append(next(coming, seconds[-1]) if isinstance(kernel, OwnKernel) else 2)
        return compute(kernel, *arguments)

    monkeypatch.setattr(TorchBlocks, "__call__", charged)
    monkeypatch.setattr(Stopwatch, "_now", lambda _: sum(spent))
    monkeypatch.setattr("bones.games.kernels.perceptron._fast_kernel", lambda layers: OwnKernel(layers, 1024))
    layers = [(normal(2, 5).float().to(gpu), normal(2).float().to(gpu))]
    assert type(kernel_for(layers, 1024)) is winner
    assert ("slower than torch" in capsys.readouterr().err) == (winner is TorchBlocks)
