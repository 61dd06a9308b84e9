"""Tiny classifiers with tokenizers of their own, a few reviews, and Shapley values by brute force."""

import csv

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from bones.support.runtime import seeded_torch
from tests.helpers.common import rng, shapley_by_definition

GOOD, BAD = ["great", "lovely", "superb"], ["awful", "dull", "broken"]
FILLERS = "the a phone film soup was is and very quite unexpectedly, today. it's".split()  # noqa: SIM905
AWKWARD = "Café 😀 naïve [MASK] <mask> <pad> </s>  was\tgreat & $x^2$ <b>so</b> \\input{x} 100%"
LABELS = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 128}
_SETTINGS = {
    "bert": {"intermediate_size": 48},
    "distilbert": {"hidden_dim": 48},
    "roberta": {"intermediate_size": 48},
    "electra": {"intermediate_size": 48, "embedding_size": 16},
    "gpt2": {},
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48},
}
FAMILIES = list(_SETTINGS)


def reviews(count, seed=0):
    """Sentences of four to eight words, one of which gives the label."""
    draw, found = rng(seed), []
    for label in np.arange(count) % 2:
        words = list(draw.choice(FILLERS, draw.integers(3, 8)))
        words.insert(draw.integers(len(words) + 1), draw.choice(GOOD if label else BAD))
        found.append((" ".join(words), ["negative", "positive"][label]))
    return found


def save_table(path, rows, header=("review", "label"), **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([header, *rows])
    return "dataset=text_csv", f"dataset.path={path}", "dataset.text=review", "dataset.target=label"


def _word_pieces():
    letters = list("abcdefghijklmnopqrstuvwxyz")
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *GOOD,
        *BAD,
        "the",
        "was",
        "un",
        "##expect",
        *".,'&",
    ]
    pieces += [*letters, *(f"##{letter}" for letter in letters), "phone", "film", "soup", "very", "quite"]
    inner = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces)}, unk_token="[UNK]"))
    inner.normalizer, inner.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)


def _byte_pairs(family):
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "mask_token": "<mask>"}
    trainer = trainers.BpeTrainer(
        vocab_size=310,
        special_tokens=list(special.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator([text for text, _ in reviews(50)], trainer)
    if family == "gpt2":
        return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>")
    inner.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)


def save_model(folder, family, steps=0, **settings):
    """Its weights are large enough for every word to matter. With `steps`, it learns the reviews instead."""
    tokenizer = _word_pieces() if family in ("bert", "distilbert", "electra") else _byte_pairs(family)
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    spread = {"init_std" if family == "bart" else "initializer_range": 0.05 if steps else 0.3}
    given = _SIZES | _SETTINGS[family] | ids | spread | LABELS | settings
    with seeded_torch(rng(0)):
        config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **given)
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        optimizer = torch.optim.Adam(model.parameters(), 0.003)
        for step in range(steps):
            texts, labels = zip(*reviews(32, seed=step), strict=True)
            batch = tokenizer(list(texts), padding=True, return_tensors="pt", return_token_type_ids=False)
            if tokenizer.mask_token:  # A model that has never met the mask answers it at random.
                hidden = torch.rand(batch["input_ids"].shape) < torch.rand(len(texts), 1)
                hidden &= batch["input_ids"] > tokenizer.mask_token_id
                batch["input_ids"][hidden] = tokenizer.mask_token_id
            optimizer.zero_grad()
            model(
                **batch, labels=torch.tensor([each == "positive" for each in labels]).long()
            ).loss.backward()
            optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return "blackbox=huggingface", f"blackbox.path={folder}", "blackbox.precision=fp32"


def pipeline_of(path):
    """A function from a string to its probabilities [C], as the library's own pipeline gives them."""
    pipeline = transformers.pipeline("text-classification", str(path), top_k=None, device="cpu")

    def probabilities(text):
        text = text if pipeline.tokenizer(text)["input_ids"] else pipeline.tokenizer.bos_token
        scores = {each["label"]: each["score"] for each in pipeline([text])[0]}
        return torch.tensor([scores["NEGATIVE"], scores["POSITIVE"]], dtype=torch.float64)

    probabilities.tokenizer = pipeline.tokenizer
    return probabilities


def brute_force(probabilities, spans, removal):
    """[d, C], from strings alone: a removed span is dropped, or spelt as a mask for each of its tokens."""
    tokenizer = probabilities.tokenizer

    def removed(span):
        return "" if removal == "delete" else tokenizer.mask_token * len(tokenizer.tokenize(span))

    def worth(kept):
        return probabilities("".join(span if at in kept else removed(span) for at, span in enumerate(spans)))

    return shapley_by_definition(worth, len(spans))
