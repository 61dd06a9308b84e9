"""Layers that the image explainers' networks share."""

from torch import Tensor, nn

_PER_CLASS_WEIGHT = 0.3


def region_sums(maps: Tensor, bands: Tensor) -> Tensor:
    """Integrates maps [B, K, h, h] over each region of an image of area 1: [B, d, K].

    `bands` [H, N] assigns each pixel row, or column, to a band of regions.
    """
    cells = maps.shape[-1]
    shares = nn.functional.adaptive_avg_pool1d(bands.T.float(), cells) / cells
    return (shares @ maps @ shares.T).flatten(2).mT


def attributions(scores: Tensor, totals: Tensor) -> Tensor:
    """Maps scores [B, d, 1 + C] and totals [B, C] to attributions [B, d, C].

    The first score splits the total of every class, so each image trains the localisation for all of them.
    """
    shared = scores[..., :1].softmax(1) * totals.float()[:, None]
    return shared + _PER_CLASS_WEIGHT * scores[..., 1:] / scores.shape[1]


def zero_initialised(layer: nn.Module) -> nn.Module:
    """Sets a layer's parameters to zero. As the last layer, it makes training start from equal values."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
