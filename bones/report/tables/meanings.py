"""What each column of a table means, in a few words that stand under its heading."""

from bones.report.measures import Measures

METHOD = "a budget counts coalitions, and 8d is 8 per player"

_BUILT_IN_METRICS = {
    "l1": "sum of absolute errors",
    "l2": "sum of squared errors",
    "nmse": "squared error over the true values' squares",
    "kendall": "agreement on the players' order, from -1 to 1",
    "spearman": "correlation with the true ranks, from -1 to 1",
    "precision_at_k": "share of the largest values found",
    "coverage": "share of true values within the 95% error bars",
    "inclusion_auc": "output as top players are put in",
    "exclusion_auc": "output as top players are taken out",
}
_OF_EVERY_RUN = {
    "efficiency_gap": "how far the values' sum is from the true sum",
    "train_seconds": "seconds of training, paid once",
    "inference_seconds": "milliseconds per explanation",
    "train_model_rows": "model evaluations in training",
    "inference_model_rows": "model evaluations per explanation",
    "seeds": "runs averaged",
}


def meaning_of(column: str, measures: Measures) -> str:
    """The column is a metric among `measures`, its median, a P-score or something that every run has."""
    if measure := measures.get(column):
        definition = _BUILT_IN_METRICS.get(column) if measure.is_built_in else None
        return f"{definition or 'mean over the instances'}; {measure.direction} is better"
    if column.removesuffix("_median") in measures:
        return "of the middle instance"
    if distance := measures.get(column.removeprefix("p_")):
        return f"{distance.heading} scaled from the worst method (0) to the best (1)"
    return _OF_EVERY_RUN.get(column, "")
