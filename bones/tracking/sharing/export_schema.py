"""The schemas of a run's `run.json` and `config.yaml` in an export."""

import math
import posixpath
import re
import time
from collections.abc import Collection
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from bones.explainers.budget import PATTERN
from bones.metrics.checks import is_reserved
from bones.report.metric_info import ROWS, TIMES, MetricInfo
from bones.tracking.migrate import LaterFormatError, require_readable
from bones.tracking.store.archive import RefusedError
from bones.tracking.store.table import stored_metric_infos

MAX_INSTANCES = 100_000
_START_OF_2020, _DAY = 1_577_836_800_000, 86_400_000
_DEEPEST_CONFIG = 32
_LARGEST_SCORE = 1e300


def is_local_tag(key: str) -> bool:
    """Returns whether the tag is specific to one store or machine, and so is never exported."""
    return key.startswith("mlflow.") or key in ("host", "process", "summary", "imported", "imported_from")


def is_derived(metric: str, metrics: Collection[str]) -> bool:
    """Returns whether the name is that of a column which depends on the other runs, such as a P-score."""
    return metric not in metrics and bool(re.fullmatch(r"p_.*|.*_(low|high)|rank|tied_with|seeds", metric))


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
    """The tags that a report reads."""

    problem_id: Annotated[str, Field(pattern=r"^[0-9A-Za-z_.-]{1,64}$")]
    problem: str
    dataset: _Line
    data: str
    modality: _Line
    blackbox: _Line
    explainer: _Line
    method: Annotated[str, Field(min_length=1)]
    sweep: _Line
    family: Literal["traditional", "neural", "control"]
    estimand: Literal["game", "proxy"]
    series: Annotated[str, Field(min_length=1)]
    method_budget: Annotated[str, Field(pattern=f"^({PATTERN})$")] | None = None
    method_version: _Line


class _Params(BaseModel):
    """The params that a report reads as numbers. A run that was killed as it started has none."""

    seed: _Whole
    instances: _Count
    players: _Count
    budget: _Whole
    components: _Count


class ExportedRun(BaseModel):
    """A `run.json`. `store` identifies the store that created it. `curves` holds metrics by training step."""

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
        """Whether the run has results for a leaderboard."""
        return self.status == "FINISHED" and "skipped" not in self.tags

    @field_validator("tags")
    @classmethod
    def _check_format(cls, tags: dict[str, str]) -> dict[str, str]:
        """Raises before pydantic reports other errors, which a later format would be the cause of."""
        try:
            require_readable(tags, "it has runs")
        except LaterFormatError as error:
            raise RefusedError(str(error).rstrip(".")) from error
        return tags

    def check_contents(self) -> None:
        """Validates what a report relies on. The run must have been migrated to the current format."""
        tags = _Tags.model_validate(self.tags)
        if tags.method != tags.series + (f" budget={tags.method_budget}" if tags.method_budget else ""):
            raise ValueError("its tag method is not its series followed by its method_budget")
        if local := [key for key in self.tags if is_local_tag(key)]:
            raise ValueError(f"an export cannot set the tag {local[0]}")
        for text in (text for key, text in self.tags.items() if key.startswith("metric.")):
            MetricInfo.from_json(text)
        has_params = self.params or self.status == "FINISHED"
        if has_params and int(_Params.model_validate(self.params).instances) > MAX_INSTANCES:
            raise RefusedError(f"it has a run with more than the limit of {MAX_INSTANCES:,} instances")
        metrics = stored_metric_infos(self.tags)
        taken = [name for name in metrics if is_reserved(name)]
        taken += [name for name in (*self.metrics, *self.curves) if is_derived(name, metrics)]
        if taken:
            raise ValueError(f"the name {taken[0]} is reserved for a column of BONES's own")
        if both := self.metrics.keys() & self.curves:
            raise ValueError(f"{min(both)} is both a metric and a curve")
        if huge := [name for name in metrics if abs(self.metrics.get(name, 0)) > _LARGEST_SCORE]:
            raise ValueError(f"its {huge[0]} is too large to plot")
        for name in (*TIMES, *ROWS) if self.is_counted else ():
            if not 0 <= self.metrics.get(name, math.nan) < math.inf:
                raise ValueError(f"a finished run needs the metric {name}, as a number of at least 0")


class _Component(BaseModel):
    target: str = Field(alias="_target_")


class _Config(BaseModel):
    """The sections that `bones rerun` reads before a job validates the rest."""

    dataset: _Component
    explainer: _Component
    game: dict[str, Any]
    reference: dict[str, Any]
    hardware: dict[str, Any]
    tracking: dict[str, Any]


def check_config(content: bytes) -> None:
    """Validates a `config.yaml`. It rejects aliases, which can expand without limit, and YAML's type tags."""
    depth = 0
    for event in yaml.parse(text := content.decode(), yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None) or depth > _DEEPEST_CONFIG:
            raise ValueError("its config.yaml has an alias, a tag or too many levels")
    _Config.model_validate(yaml.safe_load(text))
