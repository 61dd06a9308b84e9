"""The black box behind `blackbox=causal_lm`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from bones.modalities.prompt.language_model import LanguageModel
from bones.modalities.prompt.prompts import TEMPLATE, Prompt, checked_template
from bones.modalities.text.model_files import CAUSAL_LM, load_model
from bones.support.cache import cached
from bones.support.console import progress
from bones.support.schema import Count, Settings

_VERSION = 1


@dataclass(frozen=True)
class CausalLM(Settings, section="blackbox"):
    """A pretrained causal language model in float32. `path` is a folder or a name on the hub."""

    modality = "prompt"

    path: str
    max_new_tokens: Count = 64
    template: str | None = None

    def build(
        self, prompts: Sequence[Prompt], device: torch.device
    ) -> tuple[LanguageModel, list[Prompt], list[object]]:
        """Returns the model, the prompts with their answers, and the key that identifies their game."""
        template = checked_template(TEMPLATE if self.template is None else self.template)
        loaded = load_model(str(self.path), CAUSAL_LM)
        model, found = LanguageModel(loaded.model.to(device), loaded.tokenizer, template), list[Prompt]()
        key: list[object] = [_VERSION, loaded.checksums]
        with progress("Answering") as update:
            for prompt in prompts:
                (ids,) = model.prompt_tokens(prompt, [[True] * len(prompt.pieces)])
                if prompt.answer is None:
                    generate = partial(self._generate, model, prompt)
                    text = cached("answer", [*key[:2], ids, self.max_new_tokens], generate)["text"]
                    prompt = replace(prompt, answer=bytes(text.tolist()).decode())
                found.append(prompt)
                key.append([ids, prompt.pieces, prompt.answer])
                update(len(found) / len(prompts))
        return model, found, key

    def _generate(self, model: LanguageModel, prompt: Prompt) -> dict[str, Tensor]:
        answer = model.generate(prompt, self.max_new_tokens)
        return {"text": torch.tensor(list(answer.encode()), dtype=torch.uint8)}
