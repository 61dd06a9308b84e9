"""Measures how often the samplers' 95% intervals cover the exact values, at small and large budgets.

Usage: python scripts/interval_coverage.py [EXPLAINER ...] [--seed N]

Each line gives the metric `coverage` of one explainer on one game at each budget. A dash marks a budget at
which the explainer gives no standard errors.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

import bones

SAMPLERS = ["rowwise", "kernelshap", "leverage_shap", "monte_carlo", "unbiased_kernelshap", "permutation"]
BUDGETS = ["2d", "2.5d", "3d", "4d", "6d", "8d", "16d", "32d", "128d"]
_INSTANCES, _BACKGROUND_ROWS, _PLAYERS = 60, 20, 13

CompareFunction = Callable[..., bones.Comparison]


def perceptron(rows: Any, classes: Any, seed: int) -> torch.nn.Module:
    """Returns a fitted classifier as a torch module, whose exact values are fast to compute."""
    fitted = MLPClassifier([32], max_iter=2000, random_state=seed).fit(rows, classes)
    layers = [torch.nn.Linear(*weights.shape) for weights in fitted.coefs_]
    for layer, weights, bias in zip(layers, fitted.coefs_, fitted.intercepts_, strict=True):
        layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
    return torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1]).eval()


def model_comparisons(seed: int) -> Iterator[tuple[str, CompareFunction]]:
    cancer, benign = load_breast_cancer(return_X_y=True)
    patients, progression = load_diabetes(return_X_y=True)
    wines, growers = load_wine(return_X_y=True)
    wines, boosting = scale(wines), {"n_estimators": 50, "verbose": -1, "n_jobs": 1}
    models: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "forest": (RandomForestClassifier(10, random_state=seed).fit(cancer, benign), cancer, {"target": 1}),
        "boosted classifier": (
            LGBMClassifier(**boosting).fit(cancer, benign),
            cancer,
            {"target": 1, "output": "margin"},
        ),
        "boosted regressor": (LGBMRegressor(**boosting).fit(patients, progression), patients, {}),
        "MLP": (perceptron(wines, growers, seed), wines, {"target": 1, "returns": "logits"}),
    }
    for name, (model, rows, options) in models.items():
        rows = np.random.default_rng(seed).permutation(rows)
        for count in (_BACKGROUND_ROWS, 1):
            compare = partial(bones.compare, model, rows[:_INSTANCES], rows[-count:], **options)
            yield f"{name}, {count} row(s)", compare


def game_comparisons(seed: int) -> Iterator[tuple[str, CompareFunction]]:
    rng = np.random.default_rng(seed)

    def voting() -> Any:
        weights = rng.exponential(size=_PLAYERS)
        return lambda kept: kept @ weights > 0.6 * weights.sum()

    def majority() -> Any:
        weights = rng.normal(1, 0.2, size=_PLAYERS)
        return lambda kept: kept @ weights > 0.5 * weights.sum()

    def airport() -> Any:
        costs = rng.exponential(size=_PLAYERS)
        return lambda kept: (kept * costs).max(1)

    def unanimity() -> Any:
        teams = np.stack([rng.permutation(_PLAYERS) < rng.integers(1, 6) for _ in range(8)])
        prizes = rng.normal(size=len(teams))
        return lambda kept: (kept[:, None] >= teams).all(2) @ prizes

    for kind in (voting, majority, airport, unanimity):
        yield kind.__name__, partial(bones.compare_games, [kind() for _ in range(_INSTANCES)], _PLAYERS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("explainers", nargs="*", metavar="EXPLAINER", default=SAMPLERS)
    parser.add_argument("--seed", type=int, default=11)
    options = parser.parse_args()
    print(f"{'':52}", *(f"{budget:>5}" for budget in BUDGETS))
    for name, compare in (*model_comparisons(options.seed), *game_comparisons(options.seed)):
        found = compare(options.explainers, budget=BUDGETS, metrics=["coverage"], seed=options.seed)
        for explainer in options.explainers:
            shares = found.scores.reindex(columns=["coverage"])["coverage"][explainer].reindex(BUDGETS)
            cells = ("    -" if np.isnan(share) else f"{share:5.3f}" for share in shares)
            print(f"{name:30}{explainer:22}", *cells, flush=True)


if __name__ == "__main__":
    main()
