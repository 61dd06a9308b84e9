"""Tiny language models, and an answer's log-probabilities from one plain forward pass."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from bones.support.runtime import seeded_torch
from tests.helpers.common import rng, shapley_by_definition

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCES = ["The bridge opened in 1931.", "It is green.", "Mara Voss built it.", "Ships pass under it."]
QUESTION, ANSWER = "Who built the bridge?", "Mara Voss, in 1931."
CHAT = "{% for m in messages %}<user>{{ m['content'] }}<end>\n{% endfor %}<model>\n"
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}
_LLAMA = {"intermediate_size": 48, "num_key_value_heads": 2}
_SETTINGS = {"llama": _LLAMA, "gpt2": {}, "bloom": {}, "mistral": _LLAMA | {"sliding_window": 24}}


def language_model(family="llama", chat=CHAT, **settings):
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    special, alphabet = ["<end>", "<user>", "<model>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=320, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    inner.train_from_iterator([*SOURCES, QUESTION, "Context: Query: Answer:"], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")
    tokenizer.chat_template = chat
    given = _SIZES | _SETTINGS[family] | {"bos_token_id": 0, "eos_token_id": 0} | settings
    with seeded_torch(rng(0)):
        config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **given)
        return transformers.AutoModelForCausalLM.from_config(config).eval(), tokenizer


def save_language_model(folder):
    for part in language_model():
        part.save_pretrained(folder)
    return f"blackbox.path={folder}", "blackbox.max_new_tokens=4"


def prompt_text(tokenizer, sources, question=QUESTION):
    message = "Context: " + "\n".join(sources) + f"\n\nQuery: {question}"
    if not tokenizer.chat_template:
        return f"{message}\n\nAnswer:"
    turns = [{"role": "user", "content": message}]
    return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


@torch.no_grad()
def log_probabilities(model, tokenizer, sources, answer=ANSWER, question=QUESTION):
    """[T], from the whole text, tokenised and passed through the model at once."""
    prompt = prompt_text(tokenizer, sources, question)
    ids = tokenizer(prompt + ("" if tokenizer.chat_template else " ") + answer, return_tensors="pt").input_ids
    logs = model(ids, use_cache=False).logits[0, :-1].double().log_softmax(1)
    return logs.gather(1, ids[0, 1:, None])[len(tokenizer(prompt).input_ids) - 1 :, 0]


def brute_force(model, tokenizer, sources=SOURCES, answer=ANSWER, question=QUESTION):
    """The Shapley values [d, T] of each of the answer's tokens."""

    def value(kept):
        return log_probabilities(model, tokenizer, [sources[each] for each in kept], answer, question)

    return shapley_by_definition(value, len(sources)).numpy()
