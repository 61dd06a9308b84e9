"""The dataset type for prompts."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

from bones.modalities.prompt.prompts import Prompt
from bones.models.dataset import Source
from bones.support.tensor_files import digest


@dataclass(frozen=True, kw_only=True)
class PromptDataset(Source):
    """Prompts, of which a problem explains the first few. Nothing is trained on them."""

    modality = "prompt"

    prompts: Sequence[Prompt]
    classes: tuple[str, ...] = ("answer",)

    @cached_property
    def digest(self) -> str:
        return digest([astuple(prompt) for prompt in self.prompts])
