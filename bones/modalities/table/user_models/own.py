from bones.modalities.table.user_models.recipe import ProbedModel as TriedModel
from bones.modalities.table.user_models.recipe import UserTableModel


class OwnTableModel(UserTableModel):
    tried = UserTableModel.probe


__all__ = ["OwnTableModel", "TriedModel"]
