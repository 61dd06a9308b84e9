"""A small table of the kind that users bring."""

import numpy as np
import pandas as pd


def loans(rows=120):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "amount": rng.uniform(500, 30000, rows).round(2),
            "rate %": rng.uniform(1, 9, rows).round(3),
            "age": rng.integers(18, 80, rows),
            "city": rng.choice(["Zürich", "Köln", "St. Gallen, SG"], rows),
            "opened": (
                pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D")
            ).strftime("%Y-%m-%d"),
        }
    )
    risk = table["amount"] / 10000 + (table["city"] == "Köln") - table["age"] / 40
    table["default"] = np.where(risk > 0.6, "yes", "no")
    table.loc[[3, 17], "amount"] = np.nan
    table.loc[[5, 17], "city"] = np.nan
    return table
