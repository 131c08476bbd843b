"""The innermost loop of every product, as LLVM compiles it for processors that CI may lack."""

import os
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from blobnet.ops.kernels import simd
from blobnet.ops.linalg import tile

X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"


def largest_loop(triple, processor):
    floats, number = ir.FloatType().as_pointer(), ir.IntType(64)
    a, b, upcoming = [floats, number.as_pointer(), number], [floats, number], [floats, number]
    module = ir.Module()
    kind = ir.FunctionType(ir.VoidType(), [*a, *b, *[number] * 3, *upcoming, floats])
    function = ir.Function(module, kind, "multiply")
    builder = ir.IRBuilder(function.append_basic_block())
    tile._multiply.function(simd.VectorSite(builder, ()), *function.args)
    builder.ret_void()

    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, opt=3)
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = triple, str(machine.target_data)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(parsed, passes)
    blocks = re.findall(
        r"^(\.LBB\w+):\n((?:\t.*\n)*?\t\S+\s+\1\n)", machine.emit_assembly(parsed), re.M
    )
    return max((body for _, body in blocks), key=len).splitlines()


@pytest.mark.parametrize(
    ("triple", "processor", "lanes", "product", "sums"),
    [
        (X86, "skylake-avx512", 16, r"vfmadd\d+ps.*zmm", 24),
        (X86, "sapphirerapids", 16, r"vfmadd\d+ps.*zmm", 24),
        (X86, "znver4", 16, r"vfmadd\d+ps.*zmm", 24),
        (X86, "haswell", 8, r"vfmadd\d+ps.*ymm", 12),
        (X86, "znver3", 8, r"vfmadd\d+ps.*ymm", 12),
        (ARM, "neoverse-n1", 4, r"fmla\s+v\d+\.4s", 24),
        (ARM, "apple-m1", 4, r"fmla\s+v\d+\.4s", 24),
    ],
)
def test_the_sums_fill_the_widest_registers_and_stay_in_them(
    triple, processor, lanes, product, sums, monkeypatch
):
    monkeypatch.setattr(simd, "register_lanes", lambda: lanes)
    loop = largest_loop(triple, processor)
    products = sum(bool(re.search(product, line)) for line in loop)
    assert products in (sums, 4 * sums, 8 * sums)
    assert len(loop) < 1.9 * products
    assert not [line for line in loop if re.search(r"mm.*rsp|\b[qs]\d+, .*\[sp", line)]


@pytest.mark.skipif(simd.register_lanes() != 16, reason="The other tests have the narrow tile.")
def test_products_are_right_with_the_narrow_tile_too():
    held = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    tests = [Path(__file__).with_name(name) for name in ("test_linalg.py", "test_vision.py")]
    chosen = "fc_and or transposes or threads or conv_and or winograd"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        *tests,
        "-k",
        chosen,
    ]
    done = subprocess.run(
        command, env=os.environ | held, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
