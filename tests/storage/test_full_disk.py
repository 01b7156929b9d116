"""A full disk gives one message. RLIMIT_FSIZE makes real writes fail, in a process of their own."""

import os
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import pytest
from helpers import ROOT, python

from cnn_jax.storage.compilation_cache import tolerate_full_disk

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")

SAVE_CHECKPOINTS = """
import gc, os, pathlib, resource, sys
import numpy as np
from cnn_jax import UserError
from cnn_jax.checkpoints import Bundle, Checkpoints
from cnn_jax.specs import Architecture, DataSpec, InputSpec

os.dup2(1, 2)
arrays = {str(index): np.random.default_rng(index).normal(size=5000) for index in range(30)}
bundle = Bundle(Architecture("net", {}), DataSpec(InputSpec((1, 1), "uint8", 255.0), ()), {"params": arrays})
with Checkpoints(pathlib.Path(sys.argv[1])) as checkpoints:
    checkpoints.save(1, bundle, arrays, {}, None)
    checkpoints.wait()
    for limit in (100, 20_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            checkpoints.save(2, bundle, arrays, {}, None)
            checkpoints.wait()
        except UserError as error:
            print(error)
gc.collect()
"""


def test_failure_inside_checkpoint_prints_nothing_but_its_error(tmp_path):
    expected = (
        f"Could not write the checkpoint {tmp_path / '2'}: File too large. The checkpoint of step 1 is kept. "
        "Free disk space, and run the same command again."
    )
    assert python("-c", SAVE_CHECKPOINTS, tmp_path).splitlines() == [expected, expected]
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_full_stdout_prints_one_line():
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as stdout:
        process = subprocess.run(
            [sys.executable, "-m", "cnn_jax", "--help"],
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=environment,
        )
    assert process.returncode == 1
    assert process.stderr.count(b"\n") == 1 and b"No space left on device" in process.stderr


def test_truncated_compilation_cache_entries_are_deleted(tmp_path):
    entry = zlib.compress(bytes(8192 - 11), level=0)
    assert len(entry) == 8192
    for name, content in {"complete": entry, "truncated": entry[:4096], "empty": b""}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "autotune").mkdir()
    with warnings.catch_warnings(record=True) as caught:
        tolerate_full_disk(tmp_path)
        warnings.warn("Error writing persistent compilation cache entry for 'jit_step'", stacklevel=1)
    assert not caught
    assert sorted(path.name for path in tmp_path.iterdir()) == ["autotune", "complete"]
