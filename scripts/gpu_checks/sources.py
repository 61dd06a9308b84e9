"""The data and the untrained black box of each whole problem, as the first arguments of a `ProblemSpec`."""

import csv
from pathlib import Path
from typing import Any

from bones.support.runtime import seeded_torch, stream
from gpu_checks.runner import Context
from gpu_checks.synthetic import images

_WORDS = "the a phone film soup was is and very quite great lovely awful dull".split()  # noqa: SIM905


def monks(context: Context) -> tuple[Any, Any]:
    from bones.modalities.table.blackboxes.mlp import MLP
    from bones.modalities.table.datasets.uci import Monks

    return Monks(), MLP(steps=context.size(100, 5))


def pictures(
    architecture: str, context: Context, precision: str = "fp32", epochs: int = 0
) -> tuple[Any, Any]:
    """A small ViT of 65 tokens, or a narrow ResNet, on 64 x 64 images of two classes."""
    from PIL import Image

    from bones.modalities.image.blackboxes.pretrained import Pretrained
    from bones.modalities.image.folder import ImageFolder

    root = context.folder / "pictures"
    for number, pixels in enumerate(images(40, 64)):
        (folder := root / ("dark" if pixels.mean() < 0.5 else "light")).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * pixels).byte().permute(1, 2, 0).numpy()).save(folder / f"{number}.png")
    vit = {"depth": 2, "embed_dim": 64, "num_heads": 2, "patch_size": 8}
    options = vit if architecture.startswith("vit") else {"channels": [16] * 4}
    settings = {"precision": precision, "head_steps": 10, "finetune_epochs": epochs, "batch_size": 8}
    model = Pretrained(
        architecture, "", [0.5] * 3, [0.5] * 3, None, size=64, options=options, pretrained=False, **settings
    )
    return ImageFolder(str(root)), model


def texts(context: Context, precision: str = "fp32") -> tuple[Any, Any]:
    """A small BERT, on random sentences with random labels."""
    from bones.modalities.text.blackbox import HuggingFaceModel
    from bones.modalities.text.own_table import OwnTexts

    table, model, rng = context.folder / "texts.csv", context.folder / "bert", stream(0, "texts")
    with table.open("w", newline="", encoding="utf-8") as file:
        rows = [(" ".join(rng.choice(_WORDS, rng.integers(8, 20))), at % 2) for at in range(120)]
        csv.writer(file).writerows([("text", "label"), *rows])
    if not model.exists():
        _save_bert(model)
    return OwnTexts(path=str(table), text="text", target="label"), HuggingFaceModel(str(model), precision)


def _save_bert(folder: Path) -> None:
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    transformers.logging.disable_progress_bar()
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    vocabulary = {word: at for at, word in enumerate([*special.values(), *_WORDS])}
    inner = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}
    config = transformers.BertConfig(vocab_size=len(vocabulary), initializer_range=0.15, **sizes)
    with seeded_torch(stream(0, "bert")):
        transformers.BertForSequenceClassification(config).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special).save_pretrained(folder)
