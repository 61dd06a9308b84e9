import subprocess
import sys

import pytest

PROGRAM = """
import atexit, gc
atexit.register(lambda: print(gc.get_freeze_count() > 10_000))
import {library}
from bones.support import collector
collector.collect_garbage_rarely()
{then}
"""


@pytest.mark.parametrize("then", ["", "collector.collect_after_job()"])
@pytest.mark.parametrize(("library", "is_skipped"), [("numpy", True), ("onnx", False)])
def test_the_last_collection_is_skipped_unless_an_extension_uses_nanobind(library, is_skipped, then):
    program = PROGRAM.format(library=library, then=then)
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (ran.stdout, ran.stderr) == (f"{is_skipped}\n", "")
