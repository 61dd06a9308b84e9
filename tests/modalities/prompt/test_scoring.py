"""The walk over shared prefixes, against single forward passes."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from bones.modalities.prompt import scoring
from bones.modalities.prompt.scoring import plain_scores, shared_scores
from tests.modalities.prompt.models import language_model

MODEL = language_model()[0]
IDS = st.lists(st.integers(3, 5), min_size=1, max_size=9)


@torch.no_grad()
def one_by_one(prompts, answer):
    logs = [
        MODEL(torch.tensor([each + answer])).logits[0, len(each) - 1 : -1].log_softmax(1) for each in prompts
    ]
    return torch.stack(logs)[:, range(len(answer)), answer].double()


@given(st.lists(IDS, min_size=1, max_size=8), IDS, st.integers(1, 30))
def test_any_prompts_score_as_alone_whatever_the_size_of_a_pass(prompts, answer, size):
    """Three tokens make many repeated prompts, and prompts that are prefixes of others."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(scoring._TREE_TOKENS, "cpu", size)
        patch.setitem(scoring._BATCH_TOKENS, "cpu", size)
        for score in (plain_scores, shared_scores):
            assert_close(score(MODEL, prompts, answer), one_by_one(prompts, answer), atol=1e-4, rtol=0)


def test_each_prefix_is_encoded_once_and_the_cache_holds_one_prompt():
    sources = [[10 + number] * 30 for number in range(8)]
    keeps = itertools.product([False, True], repeat=8)
    prompts = [[3] * 20 + sum(itertools.compress(sources, keep), []) + [4] * 20 for keep in keeps]  # noqa: RUF017
    shapes = []

    def record(module, arguments, options):
        shapes.append(options["attention_mask"].shape[-2:])

    with MODEL.register_forward_pre_hook(record, with_kwargs=True):
        shared_scores(MODEL, prompts, [5] * 11)
    assert sum(new for new, _ in shapes) == 20 + 255 * 30 + 256 * (20 + 10)
    assert max(seen for _, seen in shapes) <= 290 + scoring._TREE_TOKENS["cpu"]
