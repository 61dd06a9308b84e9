from bones.models.meter import Meter, OverBudgetError

__all__ = ["Meter", "OverBudgetError"]
