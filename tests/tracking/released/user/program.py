"""A program on the library. It saves every number that it gets in the file that its argument names."""

import sys

import numpy as np
import pandas as pd
import torch
from mine import SampledContributions

import bones

rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=(40, 4)), columns=list("abcd"))
x, background, wide = table[:3], table[3:13], rng.normal(size=(4, 40))
network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
for parameter in network.parameters():
    parameter.data = torch.from_numpy(rng.normal(size=parameter.shape)).float()


def probability(rows):
    return 1 / (1 + np.exp(rows["a"] * rows["b"] * rows["d"] - rows["c"]))


explainers = {"permutation": {}, "deepshap": {}, "dasp": {"sizes": 3}, "mine": SampledContributions()}
comparisons = {
    "network": bones.compare(network, x, background, explainers, budget=16, seed=1, returns="logits"),
    "curves": bones.compare(
        network, x, background, ["monte_carlo"], output="probability", target=2, metrics=["exclusion_auc"]
    ),
    "function": bones.compare(
        probability, x, background, ["permutation", "deepshap"], output="logit", target="predicted"
    ),
    "wide": bones.compare(lambda rows: np.tanh(rows.sum(1) / 6), wide[:2], wide[2:], ["kernelshap"]),
}
found = {"explain": bones.explain(probability, x, background, "kernelshap").values}
found["fastshap"] = bones.explain(
    network, x, background, "fastshap", settings={"steps": 3}, train=table, returns="logits"
).values
for name, comparison in comparisons.items():
    found[f"{name} skipped"] = np.array(list(comparison.skipped), dtype=str)
    found[f"{name} order"] = np.array(comparison.scores.index, dtype=str)
    for column, scores in comparison.scores.filter(regex="^(?!.*seconds)").items():
        found[f"{name} {column}"] = scores
    for method, explanation in {"reference": comparison.reference, **comparison.explanations}.items():
        for field in ("values", "target", "empty", "full"):
            found[f"{name} {method} {field}"] = getattr(explanation, field)
np.savez(sys.argv[1], **found)
