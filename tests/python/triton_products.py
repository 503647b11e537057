"""Compiles matrix products with Triton, for the CUDA emulator's tests. It needs no GPU.

The emulator and Streamloom's kernels could share one misreading of the PTX manual. Triton's
kernels do not share it, so the emulator must compute their results too.

Usage: triton_products.py FOLDER

It writes `NAME.PTX` for each product, and `products.json`, which says how to launch them.
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@dataclass(frozen=True)
class Product:
    name: str
    # Triton's name for the type of the factors. It multiplies float32 as TF32.
    element: str
    # Whether B is stored by column. 16-bit factors stored by row need `ldmatrix.trans`.
    b_by_column: bool
    # A block's rows and columns, and the depth of one step.
    tile: tuple[int, int, int]
    warps: int
    stages: int


PRODUCTS = [
    Product("float16", "fp16", b_by_column=False, tile=(64, 64, 32), warps=4, stages=3),
    Product("bfloat16", "bf16", b_by_column=True, tile=(32, 64, 32), warps=2, stages=4),
    Product("tf32", "fp32", b_by_column=True, tile=(64, 32, 16), warps=4, stages=3),
    Product("int8", "i8", b_by_column=True, tile=(64, 64, 64), warps=4, stages=3),
]


@triton.jit  # type: ignore[untyped-decorator]
def product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    b_by_column: tl.constexpr,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    """`c = a @ b` as float32, where `a` has `m` rows of `k`, and `c` has `m` rows of `n`."""
    rows = tl.program_id(0) * tile_m + tl.arange(0, tile_m)[:, None]
    columns = tl.program_id(1) * tile_n + tl.arange(0, tile_n)[None, :]
    sum_type: tl.constexpr = tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32
    sums = tl.zeros((tile_m, tile_n), sum_type)
    for step in range(tl.cdiv(k, tile_k)):
        depths = step * tile_k + tl.arange(0, tile_k)
        across = depths[None, :]
        down = depths[:, None]
        b_offsets = columns * k + down if b_by_column else down * n + columns
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0)
        right = tl.load(b + b_offsets, mask=(down < k) & (columns < n), other=0)
        sums = tl.dot(left, right, sums, input_precision="tf32", out_dtype=sum_type)
    tl.store(c + rows * n + columns, sums.to(tl.float32), mask=(rows < m) & (columns < n))


def compile_product(case: Product) -> triton.compiler.CompiledKernel:
    """The kernel for compute capability 8.0, whose `n` and `k` must be multiples of 16."""
    factor = f"*{case.element}"
    arguments = {"a": factor, "b": factor, "c": "*fp32", "m": "i32", "n": "i32", "k": "i32"}
    constants = dict(zip(["tile_m", "tile_n", "tile_k"], case.tile, strict=True))
    constants["b_by_column"] = case.b_by_column
    # Triton uses `cp.async` only for rows that it knows to be aligned.
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, name in enumerate(arguments)
        if name != "m"
    }
    signature = arguments | dict.fromkeys(constants, "constexpr")
    return triton.compile(
        ASTSource(product, signature, constants, aligned),
        target=GPUTarget("cuda", 80, 32),
        options={"num_warps": case.warps, "num_stages": case.stages},
    )


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    launches = {}
    for case in PRODUCTS:
        kernel = compile_product(case)
        (folder / f"{case.name}.PTX").write_text(kernel.asm["ptx"])
        launches[case.name] = asdict(case) | {"shared_bytes": kernel.metadata.shared}
    (folder / "products.json").write_text(json.dumps(launches))


if __name__ == "__main__":
    main()
