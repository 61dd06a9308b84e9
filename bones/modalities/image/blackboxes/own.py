from bones.modalities.image.blackboxes.user_models import TimmModel
from bones.modalities.image.blackboxes.user_models import UserImageModel as OwnImageModel

__all__ = ["OwnImageModel", "TimmModel"]
