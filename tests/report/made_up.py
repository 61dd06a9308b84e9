"""Runs with chosen scores, as the store would give them."""

import numpy as np
import pandas as pd

from bones.explainers.budget import Budget
from bones.report.statistics.results import problem_results
from bones.tracking.store.table import series_of


def coalitions(method):
    return str(Budget.of(method.rpartition(" budget=")[2]).coalitions(players=2, components=1))


class Runs:
    def __init__(self):
        self.rows, self.arrays = [], {}

    def add(self, method, l1, seed=0, problem="p", **columns):
        """`l1` is per instance."""
        l1, run_id = np.atleast_1d(np.asarray(l1, dtype=float)), f"run{len(self.rows)}"
        reference = np.tile([0.5, -0.2], (len(l1), 1))
        values = reference + l1[:, None] * [0.5, -0.5]
        self.arrays[run_id] = {
            "score_l1": l1,
            "values": values,
            "reference": reference,
            "full": values.sum(1),
            "empty": 0 * l1,
            "players": np.array(columns.pop("names", ["first", "second"])),
        }
        usual = {
            **dict.fromkeys(("skipped", "error", "precision", "method_version", "source_saved")),
            **{"modality": "table", "explainer": method.split()[0], "series": series_of(method)},
            "measures": {"l1": {}},
            "budget": coalitions(method) if series_of(method) != method else None,
            "problem_settings": "",
            **dict.fromkeys(("problem_id", "problem", "data", "dataset"), problem),
            **dict.fromkeys(("train_seconds", "train_model_rows", "reference_l1", "efficiency_gap"), 0.0),
            **{
                "status": "FINISHED",
                "family": "traditional",
                "estimand": "game",
                "timed_on": "cpu",
                "players": "2",
            },
            **{"inference_seconds": 0.001, "inference_model_rows": 100.0, "instances": str(len(l1))},
        }
        own = {
            "run_id": run_id,
            "start_time": len(self.rows),
            "method": method,
            "seed": str(seed),
            "l1": l1.mean(),
        }
        self.rows.append(usual | own | columns)
        return self

    def table(self):
        return pd.DataFrame(self.rows)

    def read(self, run_id, prefixes):
        return {name: each for name, each in self.arrays.get(run_id, {}).items() if name.startswith(prefixes)}

    def results(self, problem="p"):
        return problem_results(self.table().query("problem_id == @problem"), self.read)
