"""The types of settings, which pydantic validates. Each error is reported as one line."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, NotRequired, Union, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from bones.support.errors import BonesError, not_known, suggest

# A description completes the sentence "this setting must be ...", and a title is the setting's unit.
Count = Annotated[int, Field(ge=1, description="a whole number of at least 1")]
NonNegative = Annotated[int, Field(ge=0, description="a whole number of at least 0")]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, description="a number above 0")]
Fraction = Annotated[float, Field(ge=0, lt=1, description="at least 0 and below 1")]
Flag = Annotated[bool, Field(description="true or false")]
DeviceName = Literal["auto", "cpu", "gpu"]


class Settings:
    """A base for dataclasses whose fields are the keys of one `section` of the configuration.

    `check_value` validates each field. Values are never converted, since they enter cache keys as given.
    """

    _key_prefix: ClassVar[str] = ""

    def __init_subclass__(cls, section: str | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        if section:
            cls._key_prefix = f"{section}."

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            check_value(self._key_prefix + field.name, getattr(self, field.name), field.type)


def check_value(key: str, value: object, annotation: Any) -> None:
    """Validates a value against a `Literal`, or against an `Annotated` type with a described `Field`.

    Either may be the first member of a union. Any other annotation is ignored, so a user's subclass of
    `Settings` can add fields of any type.
    """
    rule = get_args(annotation)[0] if get_origin(annotation) is Union else annotation
    field: Any = rule.__metadata__[-1] if get_origin(rule) is Annotated else None
    if get_origin(rule) is not Literal and not (isinstance(field, FieldInfo) and field.description):
        return
    try:
        _adapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        if get_origin(rule) is Literal:
            raise not_known(key, value, get_args(rule)) from error
        unit = f" ({field.title})" if field.title else ""
        raise BonesError(f"{key}{unit} must be {field.description}, not {value!r}.") from error


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))


def whole_number(minimum: int) -> Any:
    """Returns the type of an integer setting whose minimum depends on another setting or on the data."""
    return Annotated[int, Field(ge=minimum, description=f"a whole number of at least {minimum}")]


def check_keys(
    prefix: str, section: object, schema: Callable[..., Any], optional: Collection[str] | None = None
) -> None:
    """Validates that a section's keys are the parameters of `schema`, which is a class or a function.

    Only the `optional` keys may be omitted. By default, these are the parameters that have a default value.
    """
    parameters = inspect.signature(schema).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    is_open = any(each.kind == each.VAR_KEYWORD for each in parameters)
    if optional is None:
        optional = [each.name for each in named if each.default is not each.empty]
    known: Any = {each.name: NotRequired[Any] if each.name in optional else Any for each in named}
    keys = with_config(ConfigDict(extra="allow" if is_open else "forbid"))(TypedDict("Keys", known))  # type: ignore[operator]
    try:
        TypeAdapter(keys).validate_python(section)
    except ValidationError as error:
        # A misspelt key also makes the correct key missing, so the unknown key is reported first.
        first = min(error.errors(), key=lambda each: each["type"] == "missing")
        if not first["loc"]:
            message = f"{prefix[:-1]} is a section, not a value: set one of its keys ({', '.join(known)})."
        elif first["type"] == "missing":
            message = f"{prefix}{first['loc'][0]} is required, and cannot be left out."
        else:
            message = f"{prefix}{first['loc'][0]} is not a setting. {suggest(first['loc'][0], known)}"
        raise BonesError(message) from error
