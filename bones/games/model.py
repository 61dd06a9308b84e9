from bones.models.model import Model

__all__ = ["Model"]
