"""The neural explainers' network for texts: a small head on the frozen encoder's features of each span."""

import torch
from torch import Tensor, nn

from bones.modalities.text.networks.classifier import TextClassifier
from bones.modalities.text.tokens import OWNER

# The middle layers still distinguish words. In the last ones, every token encodes the text's prediction.
_DEPTHS = (1 / 3, 1 / 2, 2 / 3)
# Thousands of hidden features would overfit a thousand texts without strong dropout and a small scale.
_DROPOUT, _STATE_WEIGHT = 0.6, 0.3
HEADS = 4


@torch.no_grad()
def span_features(classifier: TextClassifier, x: Tensor, spans: int) -> Tensor:
    """Maps texts [B, L, 3] to [B, d, F]: a span's log token count, the logits, and its mean hidden states."""
    indices, features = [], []
    for rows, texts in (group for pack in classifier.packs(x) for group in pack):
        with classifier.precision():
            outputs = classifier.outputs(texts, output_hidden_states=True)
        layers = outputs.get("hidden_states") or outputs["encoder_hidden_states"]
        states = torch.cat([layers[round(depth * (len(layers) - 1))] for depth in _DEPTHS], dim=2).float()
        owned = (texts[:, None, :, OWNER] == torch.arange(spans, device=x.device)[:, None]).float()
        counts = owned.sum(2, keepdim=True).clamp(min=1)
        logits = outputs.logits.float() - outputs.logits.float().mean(1, keepdim=True)
        features.append(
            torch.cat([counts.log(), logits[:, None].expand(-1, spans, -1), owned @ states / counts], dim=2)
        )
        indices.append(rows)
    return torch.cat(features)[torch.cat(indices).argsort()]


class SpanHead(nn.Module):
    """Maps (`span_features`, totals [B, C]) to attributions [B, d, C], by an MLP and a transformer block.

    Inputs are standardised on a sample of both. `unit` is the root mean square of the totals.
    """

    mean: Tensor
    scale: Tensor
    unit: Tensor

    def __init__(self, features: Tensor, totals: Tensor, width: int) -> None:
        super().__init__()
        inputs, classes = _joined(features, totals), totals.shape[1]
        spread, mean = torch.std_mean(inputs, (0, 1), correction=0)
        scale = torch.where(spread > 1e-6, 1 / spread, 0)
        scale[1 + 2 * classes :] *= _STATE_WEIGHT
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        self.register_buffer("unit", totals.float().square().mean().sqrt())
        self.embed = nn.Sequential(
            nn.Dropout(_DROPOUT), nn.Linear(len(mean), width), nn.GELU(), nn.Linear(width, width)
        )
        self.positions = nn.Parameter(torch.zeros(features.shape[1], width))
        self.block = nn.TransformerEncoderLayer(
            width, HEADS, 2 * width, activation="gelu", batch_first=True, norm_first=True
        )
        self.scores = nn.Sequential(nn.LayerNorm(width), last := nn.Linear(width, 1 + classes))
        for parameter in last.parameters():  # Training starts from equal values.
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, totals: Tensor) -> Tensor:
        inputs = (_joined(features, totals) - self.mean) * self.scale
        scores = self.scores(self.block(self.embed(inputs) + self.positions))
        # The first score splits every class's total. The class scores let a span oppose the total's sign.
        shared = scores[..., :1].softmax(1) * totals.float()[:, None]
        return shared + 2 * self.unit * scores[..., 1:] / scores.shape[1]


def _joined(features: Tensor, totals: Tensor) -> Tensor:
    return torch.cat([totals.float()[:, None].expand(-1, features.shape[1], -1), features], dim=2)
