import platform
import shutil
import subprocess

import pytest

from bones.games.kernels.compiler import compile_library, kernels_cached
from bones.support.runtime import booster_threads, processor_name, threads

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

in_a_new_process = compile_library.__wrapped__


def source(number):
    return f"int answer(void) {{ return {number}; }}"


@pytest.fixture
def builds(monkeypatch, empty_cache):
    """The commands that compiled something."""
    commands, run = [], subprocess.run

    def watched(command, **options):
        commands.extend([command] if "-o" in command else [])
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", watched)
    return commands


def test_a_kernel_is_built_once_for_each_source_and_compiler(builds, empty_cache, monkeypatch):
    with kernels_cached():
        assert [in_a_new_process(source(number)).answer() for number in (1, 1, 2, 1)] == [1, 1, 2, 1]
        assert len(builds) == 2
        monkeypatch.setenv("CC", "cc -DANOTHER")
        assert in_a_new_process(source(1)).answer() == 1 and len(builds) == 3
    assert len(list((empty_cache / "kernels").iterdir())) == 3


def test_a_damaged_kernel_is_built_again(builds, empty_cache):
    with kernels_cached():
        in_a_new_process(source(3))
        (kept,) = (empty_cache / "kernels").iterdir()
        start = kept.read_bytes()[:2000]
        kept.unlink()
        kept.write_bytes(start)
        assert in_a_new_process(source(3)).answer() == 3 and len(builds) == 2


def test_the_library_keeps_nothing_and_a_cache_that_fails_is_done_without(builds, empty_cache):
    assert in_a_new_process(source(4)).answer() == 4 and not empty_cache.exists()
    empty_cache.touch()
    with kernels_cached():
        assert in_a_new_process(source(5)).answer() == 5


def test_a_compiler_without_openmp_is_announced(tmp_path, monkeypatch, capsys):
    (tmp_path / "clang").write_text('#!/bin/sh\ncase "$*" in *openmp*) exit 1;; esac\nexec cc "$@"\n')
    (tmp_path / "clang").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "clang"))
    with threads(2):
        assert in_a_new_process(source(6)).answer() == 6 and "run on one thread" in capsys.readouterr().err


def test_on_a_mac_boosters_get_one_thread_and_the_chip_its_name(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr("bones.support.runtime.Path", lambda _: open("/no/cpuinfo"))  # noqa: PTH123, SIM115
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "Apple M3 Pro\n")
    with threads(2):
        assert (booster_threads(), processor_name.__wrapped__()) == (1, "Apple M3 Pro")
