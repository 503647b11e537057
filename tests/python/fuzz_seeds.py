"""Writes the inputs that the fuzz targets start from: fuzz_seeds.py REPOSITORY FOLDER."""

import hashlib
import io
import json
import struct
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

MAX_BYTES = 8192

# The standard's test cases have no functions of their own.
FUNCTIONS = """
<ir_version: 10, opset_import: ["": 18, "local": 1]>
main (float[n, 4] x, bool c) => (float[n, 4] y) {
    a, b = local.outer <slope = 0.5> (x, c)
    y = local.inner (b)
}
<domain: "local", opset_import: ["": 13, "local": 1]>
outer <slope> (x, c) => (y, z) {
    y = local.inner <alpha: float = @slope> (x, x)
    z = If (c) <
        then_branch = g () => (float[n, 4] t) { t = Elu <alpha: float = @slope> (y) },
        else_branch = h () => (float[n, 4] e) { e = local.inner (x) }
    >
}
<domain: "local", opset_import: ["": 18]>
inner <alpha: float = 0.25> (x, unused) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }
"""

WEIGHTS = """
<ir_version: 10, opset_import: ["": 18]>
main (float[n, 4] x) => (float[n, 4] y) <float[4] w = {1, 2, 3, 4}> {
    a = Add (x, w)
    y = MatMul (a, s)
}
"""


def standard_models() -> Iterator[bytes]:
    """Each test's model, and again with small inputs as constants, so that it has one plan."""
    for path in sorted((Path(onnx.__file__).parent / "backend/test/data").glob("*/*/model.onnx")):
        yield path.read_bytes()
        model = onnx.load(path)
        for position, port in list(enumerate(model.graph.input))[1:]:
            given = path.parent / f"test_data_set_0/input_{position}.pb"
            if port.type.HasField("tensor_type") and given.exists() and given.stat().st_size < 100:
                model.graph.initializer.append(onnx.load_tensor(given))
                model.graph.initializer[-1].name = port.name
        yield model.SerializeToString()


def models() -> Iterator[bytes]:
    yield from standard_models()
    yield onnx.parser.parse_model(FUNCTIONS).SerializeToString()
    model = onnx.parser.parse_model(WEIGHTS)
    values = numpy_helper.from_array(np.ones(2, np.float32), "s")
    indices = numpy_helper.from_array(np.array([[0, 1], [3, 2]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4, 4]))
    yield model.SerializeToString()
    weights = model.graph.initializer[0]
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in [("location", "weights"), ("offset", "8"), ("length", "16")]:
        weights.external_data.add(key=key, value=value)
    yield model.SerializeToString()


def packs(repository: Path) -> Iterator[bytes]:
    """The repository's packs, with a line of text in place of each file of code."""
    for folder in ["crates/streamloom/examples/packs", "tests/runtime/tests/packs/frozen"]:
        for path in sorted((repository / folder).glob("*.json")):
            pack = json.loads(path.read_text())
            yield json.dumps(pack).encode()
            for variant in pack["variants"]:
                names = " ".join(constant["name"] for constant in variant.get("constants", []))
                variant.update(cuda={"text": names}, wgsl={"text": names})
            yield json.dumps(pack).encode()


def kernels(repository: Path) -> Iterator[bytes]:
    """The index of a file of precompiled kernels, its body, and all of it."""
    manifest = tomllib.loads((repository / "Cargo.toml").read_text())
    target = {"name": "t4", "kernels": [[[1] * 32, 3], [[2] * 32, 5]], "winners": {"a": {"b": 2}}}
    fields = {
        "release": manifest["workspace"]["package"]["version"],
        "precision": "tf32",
        "overlaps_launches": False,
        "sizes": [["batch", 1, 1], ["length", 1, 48]],
        "targets": [target, target | {"name": "h100"}],
    }
    index = json.dumps(fields).encode()
    body = struct.pack("<Q", len(index)) + index + bytes(16)
    header = b"streamloom kernels\n" + struct.pack("<IQ", 1, len(body))
    yield from [index, body, header + hashlib.sha256(body).digest() + body]


def arrays() -> Iterator[bytes]:
    block = np.arange(24).reshape(2, 3, 4)
    samples = [block.astype(kind) for kind in ["?", "u1", ">i2", "f2", ">f4", "i8", "c8", "U2"]]
    samples += [np.asfortranarray(block), np.array(1.5), np.zeros((0, 3)), np.zeros(2, "i4,f4")]
    for sample in samples:
        for version in [(1, 0), (2, 0)]:
            file = io.BytesIO()
            np.lib.format.write_array(file, sample, version)
            yield file.getvalue()
        for save in [np.savez, np.savez_compressed]:
            file = io.BytesIO()
            save(file, first=sample, second=block[0, 0])
            yield file.getvalue()


def main(repository: Path, folder: Path) -> None:
    targets = {
        "onnx": models(),
        "pack": packs(repository),
        "kernels": kernels(repository),
        "npy": arrays(),
    }
    for target, seeds in targets.items():
        (folder / target / "seeds").mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(dict.fromkeys(seeds)):
            if len(seed) <= MAX_BYTES:
                (folder / target / "seeds" / str(number)).write_bytes(seed)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
