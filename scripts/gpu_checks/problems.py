"""Whole problems, as a job builds and runs them, and the library's calls.

The device builds each problem first, so it does the training, and the CPU gets those weights from the cache.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain, compress, product
from typing import Any

import torch
from torch import Tensor, nn

import bones
from bones.explainers.base import Explainer
from bones.support.runtime import CPU, seeded_torch, stream
from gpu_checks.explainers import built_in
from gpu_checks.runner import (
    BF16,
    DEEP_FLOAT32,
    FLOAT32,
    TRAINED,
    Check,
    Context,
    Measurement,
    against_cpu,
    relative_error,
    require,
    timed,
)
from gpu_checks.sources import monks, pictures, texts
from gpu_checks.synthetic import frozen, images, mlp, normal

Source = Callable[..., tuple[Any, Any]]
_VIT, _RESNET = partial(pictures, "vit_tiny_patch16_224"), partial(pictures, "resnet18")
_BRIEF = {"steps": 5, "batch_size": 8}


def _problem(parts: tuple[Any, Any], removal: str, context: Context, device: torch.device) -> Any:
    from bones.problem.plan import ProblemSpec
    from bones.problem.problem import build_problem
    from bones.problem.settings import GameSettings, ReferenceSettings

    game = GameSettings(removal, 10, surrogate_steps=5, grid=context.size(3, 2), spans=context.size(8, 4))
    problem = build_problem(ProblemSpec(*parts, 2, None, game, ReferenceSettings("none"), device=device))
    require(problem.x.device == device, f"the instances are on {problem.x.device}")
    return problem


def _without_dropout(parent: nn.Module, name: str, module: nn.Module) -> None:
    if isinstance(module, nn.Dropout | nn.Dropout2d):
        module.p = 0


def run(
    source: Source, removal: str, make: Callable[[], Explainer], tolerance: float, context: Context
) -> Measurement:
    """Checks an explainer's values. Dropout is off, since its random numbers depend on the device."""
    from bones.experiment.run import Skipped, run_experiment

    def values(problem: Any) -> Tensor:
        with nn.modules.module.register_module_module_registration_hook(_without_dropout):
            result = run_experiment(problem, make(), {}, budget=32, seed=0)
        require(not isinstance(result, Skipped), f"the explainer declines: {result}")
        return result.estimate.values

    def prepare(device: torch.device) -> Callable[[], Tensor]:
        problem = _problem(source(context), removal, context, device)
        ids.add(problem.id)
        require(len(ids) == 1, "the problem has another id on each device")
        return partial(values, problem)

    ids: set[str] = set()
    return against_cpu(context, prepare, tolerance)


def in_bf16(source: Source, removal: str, context: Context) -> Measurement:
    """Compares exact values in bf16 on the device with float32 values on the CPU."""
    context.require_bf16()

    def prepare(precision: str, device: torch.device) -> Callable[[], Tensor]:
        problem = _problem(source(context, precision), removal, context, device)
        return partial(problem.game.shapley_values, problem.x)

    found, seconds = timed(partial(prepare, "bf16"), context.device)
    return Measurement(relative_error(found, prepare("fp32", CPU)()), BF16, seconds)


def library(explainer: str, is_function: bool, context: Context) -> Measurement:
    """Checks `bones.explain` on a module or a NumPy function. The module must stay on its own device."""
    x, background, network = normal("x", 4, 8).numpy(), normal("b", 20, 8).numpy(), mlp((8, 32, 3))[1:]
    model = (lambda rows: network(torch.tensor(rows).float()).numpy()) if is_function else network

    def values(device: torch.device) -> Tensor:
        name = "cpu" if device == CPU else "gpu"
        found = bones.explain(model, x, background, explainer, returns="logits", target=0, device=name)
        require(next(network.parameters()).is_cpu, "the user's module has moved")
        return torch.tensor(found.values.to_numpy())

    return against_cpu(context, lambda device: partial(values, device), FLOAT32)


def shared_prefixes(context: Context) -> Measurement:
    """Checks the tree walk on an untrained Llama of SmolLM2-135M's shape against plain passes on the CPU."""
    import transformers

    from bones.modalities.prompt.scoring import plain_scores, shared_scores

    sizes = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=context.size(30, 1), **sizes)
    with seeded_torch(rng := stream(0, "prompts")):
        model = transformers.LlamaForCausalLM(config).eval()
    head, *sources, answer = rng.integers(1000, size=(context.size(8, 4), 30)).tolist()
    coalitions = product([False, True], repeat=len(sources))
    prompts = [[*head, *chain(*compress(sources, keep)), *head] for keep in coalitions]
    expected = plain_scores(model, prompts, answer)
    return against_cpu(
        context,
        lambda device: partial(shared_scores, model.to(device), prompts, answer),
        DEEP_FLOAT32,
        expected,
    )


def one_call(is_text: bool, context: Context) -> Measurement:
    """Checks `bones.explain` on two texts of different lengths, or on a picture."""
    if is_text:
        import transformers

        model: Any = transformers.pipeline(
            "text-classification", texts(context, "fp32")[1].path, device="cpu"
        )
        x: Any = ["a good film", "the plot was very bad"]
    else:
        model, x = (
            frozen(lambda: nn.Sequential(nn.Conv2d(3, 4, 5, 4), nn.Tanh(), nn.Flatten(), nn.Linear(196, 3))),
            images(1, 32),
        )

    def values(device: torch.device) -> Tensor:
        found = bones.explain(model, x, target=0, device="cpu" if device == CPU else "gpu")
        return torch.tensor(found.values.fillna(0).to_numpy())

    return against_cpu(context, lambda device: partial(values, device), DEEP_FLOAT32)


def _unet() -> Explainer:
    from bones.modalities.image.explainers.unet_fastshap import UNetFastSHAP

    return UNetFastSHAP(**_BRIEF, labelled_images=16, encoder=None)


def _text_explainer(name: str) -> Explainer:
    from bones.modalities.text.explainers import TextAmortized, TextFastSHAP

    return {"fastshap": TextFastSHAP, "amortized": TextAmortized}[name](**_BRIEF, labelled_texts=32)


_EXACT, _GRADIENTS = partial(built_in, "exact"), partial(built_in, "gradient_shap")
_VIT_SHAPLEY = partial(built_in, "vit_shapley", **_BRIEF, labelled_images=16)

CHECKS: dict[str, Check] = {
    "library/module": partial(library, "auto", False),
    "library/function": partial(library, "kernelshap", True),
    "library/texts": partial(one_call, True),
    "library/picture": partial(one_call, False),
    "prompt/shared prefixes": shared_prefixes,
    "table/trained MLP": partial(run, monks, "marginal", _EXACT, DEEP_FLOAT32),
    "table/conditional": partial(run, monks, "conditional", _EXACT, DEEP_FLOAT32),
    "table/surrogate": partial(run, monks, "surrogate", _EXACT, DEEP_FLOAT32),
    "image/ViT, dropped tokens": partial(run, _VIT, "drop", _EXACT, DEEP_FLOAT32),
    "image/ViT, bf16": partial(in_bf16, _VIT, "drop"),
    "image/ViT, surrogate": partial(run, _VIT, "surrogate", _EXACT, DEEP_FLOAT32),
    "image/ViT, gradient_shap": partial(run, _VIT, "drop", _GRADIENTS, DEEP_FLOAT32),
    "image/ViT, vit_shapley": partial(run, _VIT, "drop", _VIT_SHAPLEY, TRAINED),
    "image/ResNet, fine-tuned": partial(run, partial(_RESNET, epochs=1), "baseline", _EXACT, DEEP_FLOAT32),
    "image/ResNet, deepshap": partial(run, _RESNET, "baseline", partial(built_in, "deepshap"), TRAINED),
    "image/ResNet, fastshap": partial(run, _RESNET, "baseline", _unet, TRAINED),
    "text/masked words": partial(run, texts, "mask", _EXACT, DEEP_FLOAT32),
    "text/deleted words": partial(run, texts, "delete", _EXACT, DEEP_FLOAT32),
    "text/bf16": partial(in_bf16, texts, "mask"),
    "text/gradient_shap": partial(run, texts, "mask", _GRADIENTS, DEEP_FLOAT32),
    "text/fastshap": partial(run, texts, "mask", partial(_text_explainer, "fastshap"), TRAINED),
    "text/amortized": partial(run, texts, "mask", partial(_text_explainer, "amortized"), TRAINED),
}
