"""Recognises images among the inputs of a library call. The library cannot explain them yet."""

from pathlib import PurePath
from typing import NoReturn

from PIL.Image import Image, registered_extensions

from bones.problem.call import LibraryCall, ModelInputs
from bones.support.errors import BonesError


def _is_image(inputs: ModelInputs) -> bool:
    """With a background, arrays are rows with several axes, and file names may be a row's features."""
    x = inputs.x
    first = x[0] if isinstance(x, list | tuple) and x else x
    if isinstance(first, Image) or inputs.background is not None:
        return isinstance(first, Image)
    if isinstance(first, str | PurePath):
        return PurePath(first).suffix.lower() in registered_extensions()
    return getattr(x, "ndim", None) == 4 and x.shape[1] == 3


def _refuse(inputs: ModelInputs) -> NoReturn:
    raise BonesError(
        "x holds images, which the library cannot explain yet. Use the command line for images. Small arrays "
        "can be explained as rows with several axes: give a background, and make regions with groups=."
    )


CALL = LibraryCall(ModelInputs, _refuse, _is_image)
