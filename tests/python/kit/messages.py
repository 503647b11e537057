"""ONNX's messages, written here since the machine may lack the `onnx` package.

The numbers of the fields and of the types are those of onnx.proto.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

DATA_TYPES = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "float16": 10}
INTEGER_ATTRIBUTE = 2
EXTERNAL = 1
IR_VERSION = 9
OPSETS = {"": 17, "com.microsoft": 1}


def varint(value: int) -> bytes:
    """Seven bits in each byte, the lowest first. The top bit says that more follow."""
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number: int, *values: int | str | bytes) -> bytes:
    """A field once for each value: a number, or a length and as many bytes."""
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        else:
            body = value.encode() if isinstance(value, str) else value
            parts += [varint(number << 3 | 2), varint(len(body)), body]
    return b"".join(parts)


def tensor_proto(array: NDArray[Any], name: str = "") -> bytes:
    header = field(1, *array.shape) + field(2, DATA_TYPES[array.dtype.name])
    return header + (field(8, name) if name else b"") + field(9, array.tobytes())


def external_proto(name: str, like: NDArray[Any], location: str, offset: int) -> bytes:
    """A tensor whose elements are in the file `location`, from `offset` on."""
    header = field(1, *like.shape) + field(2, DATA_TYPES[like.dtype.name]) + field(8, name)
    entries = {"location": location, "offset": offset, "length": like.nbytes}
    places = [field(1, key) + field(2, str(value)) for key, value in entries.items()]
    return header + field(13, *places) + field(14, EXTERNAL)


def node_proto(operator: str, inputs: Sequence[str], *outputs: str, **attributes: int) -> bytes:
    """`operator` starts with its domain, unless that is the standard's."""
    domain, _, name = operator.rpartition(".")
    integers = [
        field(1, key) + field(3, value) + field(20, INTEGER_ATTRIBUTE)
        for key, value in attributes.items()
    ]
    ends = field(1, *inputs) + field(2, *outputs)
    return ends + field(4, name) + field(5, *integers) + field(7, domain)


def port_proto(name: str, dtype: str, shape: Sequence[int | str]) -> bytes:
    sizes = field(1, *(field(1 if isinstance(size, int) else 2, size) for size in shape))
    return field(1, name) + field(2, field(1, field(1, DATA_TYPES[dtype]) + field(2, sizes)))


def model_proto(
    nodes: Sequence[bytes],
    weights: Sequence[bytes],
    inputs: Sequence[bytes],
    outputs: Sequence[bytes],
) -> bytes:
    ports = field(11, *inputs) + field(12, *outputs)
    graph = field(1, *nodes) + field(2, "model") + field(5, *weights) + ports
    opsets = [field(1, domain) + field(2, version) for domain, version in OPSETS.items()]
    return field(1, IR_VERSION) + field(7, graph) + field(8, *opsets)
