import ast
import gc
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import blobnet
import blobnet.ops
import blobnet.runtime
from blobnet.base.jit import compiler, kernel

_SAVE_AND_LOAD_IDS = """
import sys, numpy as np, blobnet
ids = np.arange(1_000_000)
blobnet.save(sys.argv[1], {"ids": ids})
assert np.array_equal(blobnet.load(sys.argv[1])["ids"], ids)
print("numba" in sys.modules, "numba.np.arraymath" in sys.modules)
"""


def test_cached_kernels_load_without_numbas_compiler_library(tmp_path):
    def imported():
        command = [sys.executable, "-c", _SAVE_AND_LOAD_IDS, tmp_path / "ids"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, env=environment, text=True).split()

    assert imported() == ["True", "True"]
    assert imported() == ["True", "False"]


@pytest.mark.parametrize("collecting", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was_even_on_failure(collecting):
    @kernel
    def untypable():
        return object()

    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            untypable()
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_one_module_alone_knows_more_of_numba_than_its_types():
    def imports(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + alias.name for alias in node.names)

    packages = blobnet, blobnet.base, blobnet.db, blobnet.ops, blobnet.runtime
    sources = {path for package in packages for path in Path(package.__file__).parent.rglob("*.py")}
    knowing = {
        path
        for path in sources
        for name in imports(path)
        if name.partition(".")[0] == "numba" and name != "numba.types"
    }
    assert knowing == {Path(compiler.__file__)}
