"""Keeps the names of earlier releases working, since stored runs and users' YAML files hold them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED_MODULES = {
    "bones.blackboxes.gbt": "bones.modalities.table.blackboxes.gbt",
    "bones.blackboxes.mlp": "bones.modalities.table.blackboxes.mlp",
    "bones.blackboxes.own.images": "bones.modalities.image.blackboxes.own",
    "bones.blackboxes.pretrained": "bones.modalities.image.blackboxes.pretrained",
    "bones.data.image_folder": "bones.modalities.image.folder",
    "bones.data.monks": "bones.modalities.table.datasets.monks",
    "bones.data.own": "bones.modalities.table.reader",
    "bones.data.own.table": "bones.modalities.table.reader.table",
    "bones.data.photographs": "bones.modalities.image.photographs",
    "bones.data.uci": "bones.modalities.table.datasets.uci",
    "bones.explainers.neural.unet_fastshap": "bones.modalities.image.explainers.unet_fastshap",
    "bones.explainers.neural.vit_shapley": "bones.modalities.image.explainers.vit_shapley",
    "bones.blackboxes.own.recipes": "bones.models.user_models.recipes",
    "bones.job.app": "bones.cli.launch.app",
    "bones.modalities.table.monks": "bones.modalities.table.datasets.monks",
    "bones.modalities.table.uci": "bones.modalities.table.datasets.uci",
    "bones.modalities.table.wide": "bones.modalities.table.datasets.wide",
}

NEWER_OPTIONS = {
    "dataset": {
        *("cancer", "digits", "correlated", "independent", "communities", "unanimity", "value_tables"),
        *("sentiment_game", "vit_game", "resnet_game", "valuation_game", "selection_game"),
        *("reviews", "text_csv"),
    },
    "blackbox": {"xgboost", "forest", "distilbert", "huggingface"},
    "explainer": {"tree_shap", "shap", "rowwise"},
    "metric": {"nmse", "spearman", "precision_at_k", "coverage"},
    "experiment": {"wide", "leverage_shap_table", "suite", "text_quick"},
}
"""Built-in options whose names were free in an earlier release, so that a user's own must go on winning."""

FIRST_VERSION_SETTINGS = {
    "Amortized": {"labels": "walks", "optimizer": "adamw"},
    "UNetFastSHAP": {"encoder": None, "encoder_path": None},
}
"""By built-in explainer, the settings that its version 1 lacked, with the values that give its form."""


class MovedModuleFinder(MetaPathFinder, Loader):
    """Answers the import of an old name with the very module that now has the new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED_MODULES[module.__name__])
