"""Selects the parts of a run that are exported, as docs/sharing.md describes."""

import io
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml
from mlflow.entities import Run as StoredRun

from bones.games.index import SHAPLEY
from bones.metrics.checks import is_reserved
from bones.report.statistics.comparable import WITHOUT_DATA
from bones.support.discovery import built_in_options
from bones.support.urls import QUERY, USER_INFO
from bones.tracking.migrate import UNKNOWN_VERSION, migrate_config
from bones.tracking.sharing.export_contents import unpacked_arrays
from bones.tracking.sharing.export_schema import is_derived, is_local_tag
from bones.tracking.sharing.public_settings import (
    PLACEHOLDER,
    Placeholders,
    is_built_in_class,
    public_settings,
)
from bones.tracking.store.archive import ARRAYS, CONFIG, FIGURE, INFERRED
from bones.tracking.store.table import stored_index, stored_metric_infos

# An export without data holds only these arrays, tags and params.
_ARRAYS = (
    *("values", "reference", "standard_errors", "background_errors", "at_cap", "fell_back"),
    *("full", "empty", "players", "sizes", "terms", "orders", "fractions"),
)
_TAGS = (
    *("problem_id", "dataset", "blackbox", "explainer", "modality", "family", "estimand", "sweep", "suite"),
    *("track", "format_version", "method_budget", "versions", "git_commit", "hardware"),
)
_MESSAGE_TAGS = ("error", "skipped")
_PARAMS = {
    r"players|components|(train|validation)_size|threads": r"\d+",
    r"texts_(empty|without_spaces|too_short|too_long)": r"\d+",
    r"budget_asked|reference_kind|device|processor|launcher": r".*",
    r"precision": r"fp32|bf16",
    r"weights": r"untrained",
}
_NO_MESSAGE = "The reason was left out of the export."
_CODE_VERSION = re.compile(rf"\d+|source-[0-9a-f]{{16}}|{UNKNOWN_VERSION}")


class WithData:
    """Exports a whole run, except for the local machine's tags and the credentials in URLs."""

    file_names: tuple[str, ...] = (ARRAYS, CONFIG, FIGURE, INFERRED)

    def __init__(self, run: StoredRun, placeholders: Placeholders) -> None:
        self._run, self._placeholders = run, placeholders
        self._tags, self._params = run.data.tags, run.data.params
        self._metrics = stored_metric_infos(self._tags)

    def name(self) -> str:
        return self._text(self._run.info.run_name)

    def tags(self) -> dict[str, str]:
        return {key: self._text(text) for key, text in self._tags.items() if not is_local_tag(key)}

    def params(self) -> dict[str, str]:
        return {key: self._text(text) for key, text in self._params.items()}

    def has_metric(self, name: str, is_curve: bool) -> bool:
        """Excludes P-scores, which depend on the other runs and are recomputed by the import."""
        return not is_derived(name, self._metrics)

    def config(self, content: bytes) -> bytes:
        events = list(yaml.parse(content, yaml.SafeLoader))
        for event in events:
            if isinstance(event, yaml.ScalarEvent):
                event.value = self._text(event.value)
        return str(yaml.emit(events, allow_unicode=True)).encode()

    def arrays(self, content: bytes) -> bytes:
        return content

    def _text(self, text: str) -> str:
        """Removes credentials. A URL's query gets a placeholder, so methods that differ in it stay apart."""
        text = USER_INFO.sub("", text)
        return QUERY.sub(lambda url: f"{url[1]}?{self._placeholders.of('query', url[0], 'path')}", text)


class WithoutData:
    """Exports the allow-listed parts of a run, and no text that a user's code or file could have written."""

    file_names: tuple[str, ...] = (ARRAYS, CONFIG)

    def __init__(self, run: StoredRun, placeholders: Placeholders) -> None:
        self._placeholders = placeholders
        self._tags, self._params = run.data.tags, run.data.params
        self._metrics = stored_metric_infos(self._tags)
        self._settings = _nested(self._params)
        self._public = public_settings(self._settings, placeholders)

    def name(self) -> str:
        seed = f" seed={self._params['seed']}" if "seed" in self._params else ""
        return f"{self._data()} {self._label()}{seed}"

    def tags(self) -> dict[str, str]:
        tags = {key: self._tags[key] for key in _TAGS if key in self._tags}
        tags |= {key: _NO_MESSAGE for key in _MESSAGE_TAGS if key in self._tags}
        tags |= {"data": self._data(), "problem": self._problem()}
        tags |= {"method": self._label(), "series": self.series()}
        tags |= {f"metric.{name}": self._metric_info(name) for name in self._metrics}
        version = self._tags["method_version"]
        is_built_in = is_built_in_class(self._settings.get("explainer"))
        return tags | {"method_version": version if is_built_in else self._version(version)}

    def params(self) -> dict[str, str]:
        facts = {
            key: text
            for key, text in self._params.items()
            if any(re.fullmatch(keys, key) and re.fullmatch(form, text) for keys, form in _PARAMS.items())
        }
        return _flat(self._public) | facts

    def has_metric(self, name: str, is_curve: bool) -> bool:
        """Keeps the scores and BONES's own metrics. A user's explainer can put anything into its curves."""
        if is_curve and not is_built_in_class(self._settings.get("explainer")):
            return False
        if is_derived(name, self._metrics):
            return False
        stem = re.sub(r"_(median|undefined|is_bound)$", "", name)
        return stem in self._metrics or is_reserved(stem)

    def config(self, content: bytes) -> bytes:
        public = public_settings(migrate_config(yaml.safe_load(content)), self._placeholders)
        return yaml.dump(public, Dumper=_QuotingDumper, allow_unicode=True, sort_keys=False).encode()

    def arrays(self, content: bytes) -> bytes:
        allowed = {*_ARRAYS, *(f"{kind}_{name}" for kind in ("score", "curve") for name in self._metrics)}
        kept: dict[str, Any] = {
            name: array for name, array in unpacked_arrays(content).items() if name in allowed
        }
        kept[WITHOUT_DATA] = np.True_
        np.savez_compressed(packed := io.BytesIO(), **kept)
        return packed.getvalue()

    def _data(self) -> str:
        """Returns the tag `data`. It comes from the setting `path`, which is private for a user's loader."""
        is_built_in = is_built_in_class(self._settings.get("dataset"))
        return str(self._tags["data" if is_built_in else "dataset"])

    def _problem(self) -> str:
        """Returns the tag `problem`, rebuilt if it may quote a class label or text from a user's code."""
        settings, blackbox = self._settings, self._settings.get("blackbox", "None")
        is_built_in = is_built_in_class(settings.get("dataset")) and (
            blackbox == "None" or is_built_in_class(blackbox)
        )
        has_own_game = any(re.fullmatch(r"game\.\w+\._target_", key) for key in self._params)
        if is_built_in and not has_own_game and self._params.get("game.target_class", "None") == "None":
            return str(self._tags["problem"])
        forms = {
            "game.removal": "{} removal",
            "game.output": "{}",
            "game.target_class": "class {}",
            "instances": "{} instances",
            "problem_seed": "problem_seed={}",
        }
        public = _flat(self._public)
        phrases = [
            form.format(public[key]) for key, form in forms.items() if public.get(key, "None") != "None"
        ]
        phrases += [] if (index := stored_index(self._params)) == SHAPLEY else [str(index)]
        return f"{self._data()}: {', '.join([self._tags['blackbox'], *phrases])}"

    def series(self) -> str:
        """Returns the tag `series`, with one placeholder for all settings if any of them is withheld.

        The label is never split into its settings, since a value may itself look like `a b=c`.
        """
        series, name, own = self._tags["series"], self._tags["explainer"], self._settings.get("explainer")
        is_public = isinstance(own, Mapping) and self._public["explainer"] == own
        if is_public or series == name or PLACEHOLDER.fullmatch(series.removeprefix(f"{name} settings=")):
            return str(series)
        return f"{name} settings={self._placeholders.of('method', series)}"

    def _label(self) -> str:
        budget = self._tags.get("method_budget")
        return f"{self.series()} budget={budget}" if budget else self.series()

    def _metric_info(self, name: str) -> str:
        """Returns a metric's tag, without a user's headings or the unkeyed digest of a user's settings."""
        fields, metrics = self._metrics[name], self._settings.get("metric")
        section = metrics.get(name) if isinstance(metrics, Mapping) else None
        is_built_in = is_built_in_class(section) if section else name in built_in_options("metric")
        if is_built_in and not fields["version"].startswith("source-"):
            return json.dumps(fields)
        version = self._version(fields["version"])
        return json.dumps(fields | {"heading": name, "short_heading": None, "version": version})

    def _version(self, version: str) -> str:
        code = found[0] if (found := _CODE_VERSION.match(version)) else ""
        rest = version.removeprefix(code).removeprefix("-")
        return f"{code}-{self._placeholders.of('version', rest)}" if rest else code


def _nested(params: Mapping[str, str]) -> dict[str, Any]:
    """Converts params with dotted keys to the nested sections of a configuration."""
    tree: dict[str, Any] = {}
    for key, text in sorted(params.items()):
        section, parts = tree, key.split(".")
        while len(parts) > 1 and isinstance(section.setdefault(parts[0], {}), dict):
            section = section[parts.pop(0)]
        section[".".join(parts)] = text
    return tree


def _flat(section: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in section.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": str(value)}
        )
    return flat


class _QuotingDumper(yaml.SafeDumper):
    """Quotes text such as 1e3, which PyYAML would leave bare and Hydra would then read as a number."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if data[:1].isidentifier() else "'")


_QuotingDumper.add_representer(str, _QuotingDumper.represent_str)
