"""Evaluates ONNX models with ONNX Runtime."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from bones.modalities.table.columns import Column, Floats, decoded_frame, typed_array
from bones.modalities.table.user_models.estimators import matching_columns, require_width
from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.modalities.table.user_models.predictors import require_numbers
from bones.models.networks.numpy_module import NumpyModule
from bones.support.errors import BonesError

_TYPES = {"float": "float32", "double": "float64", "string": "object"}


def onnx_function(path: Path, columns: Sequence[Column], sample: Floats) -> PredictFunction:
    """Loads a model with one matrix input, or one input per column. `sample` [n, d] reveals its classes."""
    session = _session(path)
    inputs, output = session.get_inputs(), _scores_output(session, path)
    labels = [column.name for column in columns]
    if len(inputs) > 1:
        names = [labels[position] for position in matching_columns([each.name for each in inputs], labels)]
    else:
        if "string" not in inputs[0].type:
            require_numbers(columns, "this ONNX model")
        if (sizes := inputs[0].shape[1:]) and all(isinstance(size, int) for size in sizes):
            require_width(math.prod(sizes), labels)

    def run(rows: Floats) -> Any:
        if len(inputs) == 1:
            return session.run([output], {inputs[0].name: _typed(typed_array(columns, rows), inputs[0])})[0]
        frame = decoded_frame(columns, rows)
        pairs = zip(inputs, names, strict=True)
        feed = {each.name: _typed(frame[name].to_numpy(), each) for each, name in pairs}
        return session.run([output], feed)[0]

    def run_any_number(rows: Floats) -> Any:
        batch = inputs[0].shape[0] if isinstance(inputs[0].shape[0], int) else len(rows)
        parts = np.resize(rows, (-(-len(rows) // batch), batch, rows.shape[1]))
        outputs = [run(part) for part in parts]
        if isinstance(outputs[0], list):  # scikit-learn's converter gives a dict of classes for each row.
            return pd.DataFrame([row for part in outputs for row in part])[: len(rows)]
        return np.concatenate(outputs)[: len(rows)]

    tried = run_any_number(sample[:1])
    classes = list(tried.columns) if isinstance(tried, pd.DataFrame) else None
    return PredictFunction(NumpyModule(run_any_number), "the ONNX model", classes=classes)


def _session(path: Path) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise BonesError('An ONNX model needs an extra: pip install ".[onnx]" in BONES\'s folder.') from error
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _scores_output(session: Any, path: Path) -> str:
    scores = [each.name for each in session.get_outputs() if "float" in each.type or "double" in each.type]
    if len(scores) != 1:
        raise BonesError(f"{path} must have one output of real numbers, not: {', '.join(scores) or 'none'}.")
    return str(scores[0])


def _typed(cells: Any, wanted: Any) -> Any:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    cells = np.where(pd.isna(cells), "", cells) if kind == "string" else cells
    if "int" in kind and (cells % 1 != 0).any():
        raise BonesError(
            f"The model's input {wanted.name} takes whole numbers, and the data has others there."
        )
    shape = [size if isinstance(size, int) else -1 for size in wanted.shape[1:]]
    return cells.astype(_TYPES.get(kind, kind)).reshape(len(cells), *shape)
