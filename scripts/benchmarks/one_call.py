"""`explain` on a sentence and on a photograph: its time, and its error beside shap's at equal model calls."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import bones
from benchmarks.racing import loader_of
from benchmarks.text import MODEL
from bones.modalities.image.files import read_image
from bones.support.console import quietly
from bones.support.runtime import stream

SENTENCE = (
    "The first hour drags and the jokes rarely land, but the two leads are so warm together that I left the "
    "cinema smiling, and I would watch it again tomorrow."
)
INPUTS, WORDS = 8, 12
Peer = Callable[[Any, Any, int], tuple[NDArray[np.float64], int]]
"""Maps an input, its exact explanation and a budget to shap's values by player, and its model calls."""


def models() -> tuple[Any, Any, list[Any]]:
    import timm
    import transformers

    paths = loader_of("imagenette").load(stream(0, "split")).validation.x.paths[:INPUTS]
    pipeline = transformers.pipeline("text-classification", MODEL, device="cpu", top_k=None)
    return pipeline, timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), list(paths)


def one_call(device: torch.device) -> Iterator[str]:
    pipeline, resnet, paths = models()
    for title, model, x, options in (
        ("30 words", pipeline, SENTENCE, {}),
        ("4 x 4", resnet, paths[0], {"grid": 4}),
    ):
        started = time.perf_counter()
        with quietly():
            found = bones.explain(model, x, device="cpu" if device.type == "cpu" else "gpu", **options)
        yield f"{title}: {time.perf_counter() - started:.0f} s by {found.method}; {found.reason}"


def beside_shap(device: torch.device) -> Iterator[str]:
    import shap
    import timm

    pipeline, resnet, paths = models()
    reviews = loader_of("reviews").load(stream(0, "split")).validation
    texts = [text for text, _ in reviews if len(text.split()) == WORDS][:INPUTS]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
    pictures = [transform(read_image(path)) for path in paths]

    def on_text(text: str, exact: Any, budget: int) -> tuple[NDArray[np.float64], int]:
        calls, model = [], shap.models.TransformersPipeline(pipeline)
        # By default shap joins neighbouring masks into one, which would be another game.
        masker = shap.maskers.Text(pipeline.tokenizer, collapse_mask_token=False)
        explainer = shap.Explainer(lambda strings: calls.append(len(strings)) or model(strings), masker)
        by_token = explainer([text], max_evals=budget, silent=True).values[0, 1:-1, exact.target[0]]
        tokens = [len(pipeline.tokenizer.tokenize(word)) for word in exact.pieces]
        return np.bincount(np.arange(len(tokens)).repeat(tokens), by_token), sum(calls)

    def on_picture(picture: Any, exact: Any, budget: int) -> tuple[NDArray[np.float64], int]:
        calls, pixels = [], picture.permute(1, 2, 0).numpy()

        def logit(images: Any) -> Any:
            calls.append(len(images))
            return resnet(torch.tensor(images).float().permute(0, 3, 1, 2))[:, exact.target].numpy()

        explainer = shap.Explainer(logit, shap.maskers.Image(0 * pixels, pixels.shape))
        by_pixel = explainer(pixels[None], max_evals=budget, silent=True).values[0].sum((2, 3))
        return np.bincount(exact.regions.ravel(), by_pixel.ravel()), sum(calls)

    # shap halves a picture again and again, so these eight regions are unions of its own.
    eighths = np.arange(8).reshape(4, 2).repeat(56, 0).repeat(112, 1)
    yield from errors(f"{WORDS} words, DistilBERT", pipeline, texts, {}, on_text, (100, 500))
    yield from errors("3 x 3, ResNet-18", resnet, pictures, {"grid": 3}, on_picture, (100,))
    yield from errors("4 x 2, ResNet-18", resnet, pictures, {"segments": eighths}, on_picture, (100,))


def errors(
    title: str, model: Any, inputs: list[Any], options: dict[str, Any], peer: Peer, budgets: tuple[int, ...]
) -> Iterator[str]:
    """BONES gets as many calls as shap made, which may be fewer than shap's budget."""
    found: dict[int, list[list[float]]] = {budget: [] for budget in budgets}
    for x in inputs:
        with quietly():
            exact = bones.explain(model, x, explainer="exact", **options)
            for budget, rows in found.items():
                theirs, calls = peer(x, exact, budget)
                ours, truth = bones.explain(model, x, budget=calls, **options), exact.values.to_numpy()[0]
                gaps, claimed = np.abs(ours.values.to_numpy()[0] - truth), ours.standard_errors.to_numpy()[0]
                sizes = gaps.sum(), np.abs(theirs - truth).sum(), np.abs(truth).sum()
                rows.append([calls, *sizes, (gaps <= 1.96 * claimed + 1e-6).mean(), sizes[0] / sizes[1]])
    for budget, rows in found.items():
        calls, own, of_shap, size, covered, _ = np.mean(rows, 0)
        yield (
            f"{title}, max_evals={budget}: {calls:.0f} calls; L1 {own:.3g} against shap's {of_shap:.3g} "
            f"({own / of_shap:.2f}, at worst {np.max(rows, 0)[-1]:.2f}) of {size:.3g}; coverage {covered:.2f}"
        )
