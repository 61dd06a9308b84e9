"""What a run's `run.json` and `config.yaml` must hold in an export, checked by pydantic."""

import json
import math
import posixpath
import re
import time
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    field_validator,
    model_validator,
)

from bones.metrics.checks import is_reserved
from bones.report.measures import ROWS, STORED_FIELDS, TIMES
from bones.tracking.sharing.export_file import RefusedError
from bones.tracking.store.record import FORMAT_VERSION
from bones.tracking.store.table import stored_measures

MOST_INSTANCES = 100_000
_START_OF_2020, _DAY = 1_577_836_800_000, 86_400_000
_DEEPEST_CONFIG = 32
_LARGEST_SCORE = 1e300


def is_local_tag(key: str) -> bool:
    """Whether the tag belongs to one store and its machine, so that no export holds it."""
    return key.startswith("mlflow.") or key in ("host", "process", "summary", "imported", "imported_from")


def is_worked_out(metric: str, measures: Collection[str]) -> bool:
    """Whether the name is that of a column which depends on the other runs, such as P."""
    return metric not in measures and bool(re.fullmatch(r"p_.*|.*_(low|high)|rank|tied_with|seeds", metric))


def _mlflow_key(key: str) -> str:
    if posixpath.normpath(key) != key or key == "." or key.startswith(("..", "/")):
        raise ValueError("MLflow does not take this name")
    return key


def _past(milliseconds: int) -> int:
    if milliseconds > 1000 * time.time() + _DAY:
        raise ValueError("it lies more than a day ahead of this machine's clock")
    return milliseconds


_Key = Annotated[str, Field(pattern=r"^[\w.\-/ :]+$", max_length=250), AfterValidator(_mlflow_key)]
_Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
_Whole = Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,39})$")]
_Count = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,17}$")]
_Time = Annotated[int, Field(ge=_START_OF_2020), AfterValidator(_past)]
_Step = Annotated[int, Field(ge=0, lt=2**63)]


class _Tags(BaseModel):
    """Those that a report reads. Older runs lack the optional ones."""

    problem_id: Annotated[str, Field(pattern=r"^[0-9A-Za-z_.-]{1,64}$")]
    problem: str
    dataset: _Line
    blackbox: _Line
    explainer: _Line
    method: Annotated[str, Field(min_length=1)]
    sweep: _Line
    family: Literal["traditional", "neural", "control"]
    estimand: Literal["game", "proxy"]
    format_version: _Count
    method_version: _Line | None = None
    source_saved: _Whole | None = None


class _Params(BaseModel):
    """Those that a report reads as numbers. A run that was killed as it started has none."""

    seed: _Whole
    instances: _Count
    players: _Count
    budget: _Whole
    components: _Count | None = None


class _Measure(BaseModel):
    model_config = ConfigDict(strict=True)

    heading: str
    best: Literal["low", "high"] | FiniteFloat = "low"
    decimals: Annotated[int, Field(ge=0, le=30)] | None = None
    short_heading: str | None = None
    precedence: Annotated[int, Field(ge=0)] = 0
    needs_reference: bool = True
    version: str = ""
    power: Annotated[FiniteFloat, Field(gt=0)] | None = None
    tolerance: Annotated[FiniteFloat, Field(ge=0)] = 0


class ExportedRun(BaseModel):
    """`store` stands for the store that made the run. `curves` holds metrics by training step."""

    model_config = ConfigDict(strict=True, extra="forbid", ser_json_inf_nan="constants")

    store: Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")]
    name: Annotated[str, Field(min_length=1, max_length=8000)]
    status: Literal["FINISHED", "FAILED", "KILLED"]
    start_time: _Time
    end_time: _Time
    tags: dict[_Key, Annotated[str, Field(max_length=8000)]]
    params: dict[_Key, Annotated[str, Field(max_length=6000)]]
    metrics: dict[_Key, float]
    curves: dict[_Key, list[tuple[_Step, float]]]

    @property
    def is_counted(self) -> bool:
        """Whether it has results for a leaderboard."""
        return self.status == "FINISHED" and "skipped" not in self.tags

    @field_validator("tags")
    @classmethod
    def _check_tags(cls, tags: dict[str, str]) -> dict[str, str]:
        version = tags.get("format_version", "")
        if version.isdecimal() and int(version) > int(FORMAT_VERSION):
            raise RefusedError("it has runs in a later format than this BONES reads. Upgrade BONES")
        _Tags.model_validate(tags)
        if local := [key for key in tags if is_local_tag(key)]:
            raise ValueError(f"an export cannot set the tag {local[0]}")
        for text in (text for key, text in tags.items() if key.startswith("metric.")):
            _Measure.model_validate_json(text)
            if unknown := json.loads(text).keys() - set(STORED_FIELDS):
                raise ValueError(f"a metric's description has the unknown field {min(unknown)}")
        return tags

    @model_validator(mode="after")
    def _check_results(self) -> Self:
        has_params = self.params or self.status == "FINISHED"
        if has_params and int(_Params.model_validate(self.params).instances) > MOST_INSTANCES:
            raise RefusedError(f"it has a run with more than the limit of {MOST_INSTANCES:,} instances")
        measures = stored_measures(self.tags, self.params)
        taken = [name for name in measures if is_reserved(name)]
        taken += [name for name in (*self.metrics, *self.curves) if is_worked_out(name, measures)]
        if taken:
            raise ValueError(f"the name {taken[0]} is kept for a column of BONES's own")
        if both := self.metrics.keys() & self.curves:
            raise ValueError(f"{min(both)} is both a metric and a curve")
        if huge := [name for name in measures if abs(self.metrics.get(name, 0)) > _LARGEST_SCORE]:
            raise ValueError(f"its {huge[0]} is too large to plot")
        for name in (*TIMES, *ROWS) if self.is_counted else ():
            if not 0 <= self.metrics.get(name, math.nan) < math.inf:
                raise ValueError(f"a finished run needs the metric {name}, as a number of at least 0")
        return self


class _Component(BaseModel):
    target: str = Field(alias="_target_")


class _Config(BaseModel):
    """What `bones rerun` reads before a job checks the rest."""

    dataset: _Component
    explainer: _Component
    game: dict[str, Any]
    reference: dict[str, Any]
    hardware: dict[str, Any]
    tracking: dict[str, Any]


def check_config(content: bytes) -> None:
    """Refuses YAML's aliases, by which a short text grows without bound, and its tags, which name types."""
    depth = 0
    for event in yaml.parse(text := content.decode(), yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None) or depth > _DEEPEST_CONFIG:
            raise ValueError("its config.yaml has an alias, a tag or too many levels")
    _Config.model_validate(yaml.safe_load(text))
