"""KernelSHAP on DistilBERT beside shap's text explainer, and what bf16 does to exact values."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch

from benchmarks.racing import lines, loader_of, race
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.games.game import of_class
from bones.modalities.text.blackbox import HuggingFaceModel
from bones.problem.plan import ProblemSpec
from bones.problem.problem import Problem, build_problem
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.support.runtime import has_bf16, stream

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS, BUDGET, PEER_BATCH = 5, 256, 64


def reviews_problem(precision: str, texts: int, device: torch.device) -> Problem:
    model, reference = HuggingFaceModel(MODEL, precision), ReferenceSettings("none")
    game = GameSettings("mask")
    return build_problem(
        ProblemSpec(loader_of("reviews"), model, texts, None, game, reference, device=device)
    )


def shap_runners(problem: Problem, counts: list[int]) -> dict[str, Callable[[int], Any]]:
    """Times shap on a pipeline, as its documentation shows, and on a function that takes whole batches.

    It may stop short of its budget, so the number of coalitions for each text is put in `counts`.
    """
    import shap
    import transformers

    classifier: Any = problem.blackbox.network
    tokenizer, device = problem.plan.recipe.loaded.tokenizer, problem.x.device
    texts = ["".join(spans) for spans in problem.plan.spans()]

    def batched(strings: Any) -> Any:
        counts[-1] += len(strings)
        inputs = tokenizer(list(strings), padding=True, return_tensors="pt", return_token_type_ids=False)
        with classifier.precision():
            return classifier.model(**inputs.to(device)).logits.float().softmax(1).cpu().numpy()

    def by_batches(_: int) -> Any:
        explainer = shap.Explainer(batched, tokenizer)
        counts.clear()
        for text in texts:
            counts.append(0)
            explainer([text], max_evals=BUDGET, batch_size=PEER_BATCH, silent=True)
        return counts

    def by_pipeline(_: int) -> Any:
        with classifier.precision():
            return shap.Explainer(pipeline)(texts, max_evals=BUDGET, silent=True).base_values

    pipeline = transformers.pipeline(
        "text-classification", classifier.model, tokenizer=tokenizer, top_k=None, device=device
    )
    return {"shap, batched": by_batches, "shap, pipeline": by_pipeline}


def text(device: torch.device) -> Iterator[str]:
    for precision in ("fp32", "bf16")[: 1 + has_bf16(device)]:
        yield from race_on_texts(reviews_problem(precision, TEXTS, device), precision)


def race_on_texts(problem: Problem, precision: str) -> Iterator[str]:
    counts, task = [BUDGET] * TEXTS, problem.task(BUDGET)
    peers = shap_runners(problem, counts) if find_spec("shap") else {}

    def ours(seed: int) -> Any:
        instances = zip(problem.x.split(1), problem.target.split(1), counts, strict=True)
        rng = stream(seed, "explain")
        return torch.cat(
            [KernelSHAP().explain(replace(task, budget=n), x, c, rng).values for x, c, n in instances]
        )

    seconds, _ = race(peers | {"BONES": ours}, 2, problem.x.device)
    fastest = min(peers, key=seconds.get, default=None)
    yield from lines(f"text, {precision}: {sum(counts):,} coalitions", seconds, sum(counts), fastest, {})


def text_bf16(device: torch.device) -> Iterator[str]:
    """Compares the precisions on the instances of `+experiment=text_quick`."""
    if not has_bf16(device):
        return
    precise, rounded = (reviews_problem(precision, 20, device) for precision in ("fp32", "bf16"))
    truth, found = (
        of_class(torch.cat([each.game.shapley_values(x) for x in each.x.split(1)]), precise.target)
        for each in (precise, rounded)
    )
    errors, size = (found - truth).abs(), truth.abs().sum(1).mean()
    yield (
        f"text, exact values in bf16 against fp32: L1 {errors.sum(1).mean():.4f} of {size:.3f}, "
        f"and at most {errors.max():.4f} for one span"
    )
