import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bones.support.cache import cached
from bones.support.errors import BonesError
from bones.support.tensor_files import digest

pytestmark = pytest.mark.usefixtures("empty_cache")


def counting_builder(builds):
    def build():
        builds.append(1)
        time.sleep(0.05)
        return {"values": torch.arange(1000.0)}

    return build


def test_an_entry_is_built_once_however_many_ask():
    builds = []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: cached("stage", [1], counting_builder(builds)), range(4)))
    assert len(builds) == 1
    assert all(torch.equal(result["values"], torch.arange(1000.0)) for result in results)


def test_the_digest_sees_values_shapes_and_types():
    tensors = [
        torch.zeros(4),
        torch.zeros(2, 2),
        torch.zeros(4, dtype=torch.int32),
        torch.tensor([0, 0, 0, 1e-9]),
    ]
    assert len({digest(tensor) for tensor in tensors}) == 4
    assert digest({"a": 1, "b": torch.ones(2, 3).T}) == digest({"b": torch.ones(3, 2), "a": 1})


@pytest.mark.parametrize("damage", [lambda raw: raw[:100], lambda raw: raw[:-1] + b"\x00", lambda raw: b""])
def test_a_damaged_entry_is_rebuilt_with_a_warning(empty_cache, capsys, damage):
    builds = []
    cached("stage", [1], counting_builder(builds))
    (entry,) = empty_cache.glob("stage/*.safetensors")
    entry.write_bytes(damage(entry.read_bytes()))
    assert torch.equal(cached("stage", [1], counting_builder(builds))["values"], torch.arange(1000.0))
    assert len(builds) == 2
    assert "damaged" in capsys.readouterr().err


def test_an_interrupted_build_leaves_no_entry(empty_cache):
    def build():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("stage", [1], build)
    assert not list(empty_cache.rglob("*.safetensors"))


def test_a_cache_that_cannot_be_written_is_named(empty_cache):
    empty_cache.write_text("a file, where a folder should be")
    with pytest.raises(BonesError, match=f"Cannot write to {empty_cache}"):
        cached("stage", [1], counting_builder([]))
