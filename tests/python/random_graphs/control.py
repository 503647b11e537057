"""Recipes for branches, loops and sequences. Each takes tensors and gives tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from . import oracles
from .draft import Draft, Effect, Grade, Recipe, Value, require
from .elements import BOOL, INT64, TYPES
from .layouts import END, resized, shape_of

MOST_TRIPS = 4


class Block:
    """Nodes whose values have only names, since the oracles run them all at once."""

    def __init__(self, draft: Draft, label: str) -> None:
        self.prefix = f"{label}{len(draft.nodes)}"
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = f"{self.prefix}_{len(self.nodes)}"
        node = helper.make_node(operator, inputs, [name], f"{operator}_{name}", **attributes)
        self.nodes.append(node)
        return name

    def graph(self, inputs: list[onnx.ValueInfoProto], outputs: Sequence[str]) -> onnx.GraphProto:
        ports = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, inputs, ports)


def scalar(draft: Draft, choices: Sequence[int]) -> Value:
    """A number that is constant, or that each run gives."""
    return draft.given([np.array(draft.rng.choice(choices), INT64) for _ in draft.runs])


def step(draft: Draft, block: Block, source: str, x: Value, *, may_resize: bool = True) -> str:
    """Adds an exact operator that keeps the type and rank of `source`, which are those of `x`."""
    names = ["Identity", "Xor"] if x.dtype == BOOL else ["Identity", "Abs", "Add", "Sub"]
    if may_resize and x.rank > 0:
        names += ["Concat", "Slice", "Transpose"]
    name = draft.rng.choice(names)
    if name == "Concat":
        return block.add(name, [source, source], axis=draft.axis(x.rank))
    if name == "Slice":
        bounds = [draft.constant([it]).name for it in (1, END, draft.axis(x.rank), 1)]
        return block.add(name, [source, *bounds])
    if name in ("Add", "Sub", "Xor"):
        other = draft.operand(x.dtype, draft.broadcasting(x.shapes, may_grow=False))
        return block.add(name, [source, other.name])
    return block.add(name, [source])


def branch(draft: Draft) -> None:
    x = draft.pick(Grade.TAME)
    if x.rank > 0 and draft.chance(0.4):
        size = draft.add("Gather", [shape_of(draft, x), draft.constant(draft.axis(x.rank))])
        condition = draft.add("Greater", [size, draft.constant(draft.rng.randint(0, 3))])
    else:
        condition = draft.operand(BOOL, [() for _ in draft.runs])
    branches: dict[str, Any] = {}
    for label in ("then", "else"):
        block = Block(draft, label)
        branches[f"{label}_branch"] = block.graph([], [step(draft, block, x.name, x)])
    draft.add("If", [condition], Effect.ADDS, 1, **branches)


def loop_ports(body: Block) -> list[onnx.ValueInfoProto]:
    """The number of the trip, the condition, and one carried value."""
    return [
        oracles.port(f"{body.prefix}_trip", INT64, []),
        oracles.port(f"{body.prefix}_goes_on", BOOL, []),
        onnx.ValueInfoProto(name=f"{body.prefix}_carried"),
    ]


def loop(draft: Draft) -> None:
    x = draft.pick(Grade.TAME)
    # The standard gives a scan output no shape if there is no trip, or if the trips' shapes differ.
    scans = draft.chance(0.4)
    count = scalar(draft, range(int(scans), MOST_TRIPS + 1))
    body = Block(draft, "body")
    ports = loop_ports(body)
    trip, goes_on, carried = (port.name for port in ports)
    condition = None
    if draft.chance(0.7):
        condition = draft.given([np.array(scans or draft.chance(0.9)) for _ in draft.runs])
    if condition and draft.chance():
        goes_on = body.add("Less", [trip, scalar(draft, range(MOST_TRIPS)).name])
    else:
        goes_on = body.add("Identity", [goes_on])
    results = [step(draft, body, carried, x, may_resize=not scans)]
    if scans:
        results.append(step(draft, body, carried, x, may_resize=False))
    graph = body.graph(ports, [goes_on, *results])
    draft.add("Loop", [count, condition, x], Effect.ADDS, len(results), body=graph)


def sequence(draft: Draft) -> None:
    """Makes a sequence, changes it, and reads a tensor from it."""
    x = draft.pick(Grade.TAME, TYPES, range(1, 4))
    axis = draft.axis(x.rank)
    block = Block(draft, "sequence")
    is_split = draft.chance()
    are_alike = draft.chance(0.4)

    def part() -> str:
        sizes = draft.size()
        if are_alike:
            sizes = [1 if is_split else shape[axis] for shape in x.shapes]
        shapes = [resized(it, axis, size) for it, size in zip(x.shapes, sizes, strict=True)]
        return draft.operand(x.dtype, shapes).name

    if is_split:
        items = block.add("SplitToSequence", [x.name], axis=axis)
        shortest = min(shape[axis] for shape in x.shapes)
        require(shortest > 0)
    else:
        items = block.add("SequenceConstruct", [x.name, part()])
        shortest = 2
    change = draft.rng.choice(["append", "insert", "erase", "loop", "none"])
    # A position may count from either end.
    positions = range(-shortest, shortest)
    if change == "append":
        items = block.add("SequenceInsert", [items, part()])
    elif change == "insert":
        items = block.add("SequenceInsert", [items, part(), scalar(draft, positions).name])
    elif change == "erase":
        require(shortest > 1)
        items = block.add("SequenceErase", [items, scalar(draft, positions).name])
        positions = positions[1:-1]
    elif change == "loop":
        items = append_in_a_loop(draft, block, items, part())
    reader = draft.rng.choice(["ConcatFromSequence"] * 2 + ["SequenceAt", "SequenceLength"])
    if reader == "ConcatFromSequence":
        # ONNX Runtime would stack parts of different shapes if they are empty.
        stacks = are_alike and draft.chance()
        block.add(reader, [items], axis=axis, new_axis=int(stacks))
    elif reader == "SequenceAt":
        block.add(reader, [items, scalar(draft, positions).name])
    else:
        block.add(reader, [items])
    draft.add_nodes(block.nodes, Effect.ADDS)


def append_in_a_loop(draft: Draft, block: Block, items: str, item: str) -> str:
    body = Block(draft, "body")
    ports = loop_ports(body)
    _, goes_on, carried = (port.name for port in ports)
    results = [body.add("Identity", [goes_on]), body.add("SequenceInsert", [carried, item])]
    inputs = [scalar(draft, range(MOST_TRIPS + 1)).name, draft.constant(True, BOOL).name, items]
    return block.add("Loop", inputs, body=body.graph(ports, results))


RECIPES: list[Recipe] = [branch, loop, sequence] * 2
