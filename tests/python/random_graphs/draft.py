"""A graph that grows a node at a time, with each value's elements in each of a few runs.

A rounding error must not decide a comparison or an index, and must not be left standing by a
cancellation. So each value knows whether it is exact, and each recipe says what it can take.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import elements, oracles
from .elements import FLOAT32, FLOATS, INT64, TYPES, Array, DType, Shape
from .oracles import Unsuitable

OPSETS = [18, 20, 22, 23, 23, 23]
SIZES = [0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 7, 8, 9, 17]
MOST_ELEMENTS = 20_000


class Grade(IntEnum):
    # Its last bits depend on who computed it.
    ROUNDED = 0
    EXACT = 1
    # It is exact and small, so sums and products of it are exact too.
    TAME = 2


class Effect(Enum):
    """What an operator does to floats."""

    MOVES = "it only moves or picks them"
    ADDS = "it is exact if its result is tame"
    ROUNDS = "it is never sure to be exact"


@dataclass
class Value:
    name: str
    # One for each run.
    arrays: list[Array]
    grade: Grade
    # The sizes that the model declares, if it is an input.
    declared: list[int | str | None] | None = None
    is_constant: bool = False

    @property
    def dtype(self) -> DType:
        return self.arrays[0].dtype

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    @property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self.arrays]


Recipe = Callable[["Draft"], object]


class Draft:
    def __init__(self, seed: int) -> None:
        self.rng = Random(seed)
        self.opset = self.rng.choice(OPSETS)
        self.runs = range(self.rng.choice([1, 2, 2, 3]))
        self.values: list[Value] = []
        self.nodes: list[onnx.NodeProto] = []

    def attempt(self, recipe: Recipe) -> bool:
        """Adds the nodes of a recipe, or else none of them."""
        value_count = len(self.values)
        node_count = len(self.nodes)
        try:
            recipe(self)
        except Unsuitable:
            del self.values[value_count:]
            del self.nodes[node_count:]
            return False
        return True

    def chance(self, share: float = 0.5) -> bool:
        return self.rng.random() < share

    def size(self) -> list[int]:
        """A size for each run."""
        if self.chance():
            return [self.rng.choice(SIZES)] * len(self.runs)
        return [self.rng.choice(SIZES) for _ in self.runs]

    def axis(self, rank: int) -> int:
        return self.rng.randrange(-rank, rank)

    def pick(
        self,
        grade: Grade,
        types: Sequence[DType] = TYPES,
        ranks: Sequence[int] = range(5),
    ) -> Value:
        """A value of at least this grade: mostly a recent one, and else a new input."""
        suitable = [
            value
            for value in self.values
            if value.grade >= grade and value.dtype in types and value.rank in ranks
            if not value.is_constant
        ]
        if suitable and self.chance(0.9):
            return suitable[-1] if self.chance(0.7) else self.rng.choice(suitable)
        dtype = FLOAT32 if FLOAT32 in types and self.chance(0.25) else self.rng.choice(types)
        sizes = [self.size() for _ in range(self.rng.choice(ranks))]
        shapes = [tuple(size[run] for size in sizes) for run in self.runs]
        fill = elements.wild if grade < Grade.TAME and self.chance(0.3) else elements.tame
        return self.input([fill(self.rng, dtype, shape) for shape in shapes])

    def input(self, arrays: list[Array]) -> Value:
        value = self.value(arrays, Grade.EXACT)
        value.declared = [self.declare(sizes) for sizes in zip(*value.shapes, strict=True)]
        return value

    def declare(self, sizes: tuple[int, ...]) -> int | str | None:
        """How an input declares an axis that has these sizes."""
        if len(set(sizes)) == 1 and self.chance():
            return sizes[0]
        # Names are only hints, so one may stand for different sizes.
        honest = "n" + "_".join(map(str, sizes))
        return self.rng.choices([honest, None, "any"], [16, 3, 1])[0]

    def constant(self, contents: Any, dtype: DType = INT64) -> Value:
        value = self.value([np.array(contents, dtype)] * len(self.runs), Grade.EXACT)
        value.is_constant = True
        return value

    def given(self, arrays: list[Array]) -> Value:
        """A constant, if the first run's elements suit every run, or else an input."""
        if len({array.shape for array in arrays}) == 1 and self.chance(0.4):
            return self.constant(arrays[0], arrays[0].dtype)
        return self.input(arrays)

    def operand(self, dtype: DType, shapes: Sequence[Shape], *, finite: bool = False) -> Value:
        return self.given([elements.tame(self.rng, dtype, it, finite=finite) for it in shapes])

    def integers(self, numbers: Sequence[int]) -> Value:
        """A vector that decides a shape. Now and then it is known only in a run."""
        if self.chance(0.85):
            return self.constant(numbers)
        value = self.input([np.array(numbers, INT64)] * len(self.runs))
        value.declared = [len(numbers)]
        return value

    def broadcasting(self, shapes: Sequence[Shape], *, may_grow: bool = True) -> list[Shape]:
        """For each run, a shape that broadcasts with the given one."""
        rank = len(shapes[0])
        first = self.rng.randint(0, rank) if self.chance(0.3) else 0
        results: list[Shape] = [() for _ in shapes]
        for axis in range(first, rank):
            share_of_ones = self.rng.choice([0, 0, 0, 0.5, 1])
            for run, shape in enumerate(shapes):
                size = 3 if shape[axis] == 1 and may_grow and self.chance(0.2) else shape[axis]
                results[run] += (1 if self.chance(share_of_ones) else size,)
        return results

    def add(
        self,
        operator: str,
        inputs: Sequence[Value | None],
        effect: Effect = Effect.MOVES,
        outputs: int = 1,
        **attributes: Any,
    ) -> Value:
        """Adds a node, and returns its first output."""
        names = [f"v{len(self.values) + index}" for index in range(outputs)]
        sources = [value.name if value else "" for value in inputs]
        node = helper.make_node(operator, sources, names, f"{operator}_{names[0]}", **attributes)
        return self.add_nodes([node], effect)

    def add_nodes(self, nodes: list[onnx.NodeProto], effect: Effect) -> Value:
        """Adds nodes of which only the last gives values, and returns its first output."""
        used = names_read(nodes)
        operands = [value for value in self.values if value.name in used]
        feeds = [{value.name: value.arrays[run] for value in operands} for run in self.runs]
        answers = [oracles.decide(nodes, self.opset, feed) for feed in feeds]
        self.nodes += nodes
        least = min(value.grade for value in operands)
        for index, name in enumerate(nodes[-1].output):
            arrays = [run[index] for run in answers]
            is_exact = (
                arrays[0].dtype not in FLOATS
                or (effect == Effect.MOVES and least >= Grade.EXACT)
                or (effect == Effect.ADDS and least == Grade.TAME and all_tame(arrays))
            )
            self.value(arrays, Grade.EXACT if is_exact else Grade.ROUNDED).name = name
        return self.values[-len(nodes[-1].output)]

    def value(self, arrays: list[Array], grade: Grade) -> Value:
        # An empty tensor may still have long axes, which a later operator could fill.
        if any(math.prod(max(size, 1) for size in it.shape) > MOST_ELEMENTS for it in arrays):
            raise Unsuitable
        if len({array.ndim for array in arrays}) > 1:
            raise Unsuitable
        if grade == Grade.EXACT and all_tame(arrays):
            grade = Grade.TAME
        self.values.append(Value(f"v{len(self.values)}", arrays, grade))
        return self.values[-1]

    def inputs(self) -> list[Value]:
        return [value for value in self.values if value.declared is not None]

    def outputs(self) -> list[Value]:
        """The results that no node uses, so that the others may be fused away."""
        made = {name for node in self.nodes for name in node.output}
        used = names_read(self.nodes)
        return [value for value in self.values if value.name in made - used]

    def model(self) -> onnx.ModelProto:
        inputs = [oracles.port(it.name, it.dtype, it.declared) for it in self.inputs()]
        outputs = [oracles.port(it.name, it.dtype, None) for it in self.outputs()]
        constants = [
            numpy_helper.from_array(value.arrays[0], value.name)
            for value in self.values
            if value.is_constant
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, constants)
        return oracles.model_of(graph, self.opset)


def names_read(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """With those that subgraphs read."""
    names: set[str] = set()
    for node in nodes:
        names.update(node.input)
        for attribute in node.attribute:
            names |= names_read(attribute.g.node)
    return names


def all_tame(arrays: list[Array]) -> bool:
    return all(map(elements.is_tame, arrays))


def require(condition: bool | np.bool) -> None:
    """Gives up the present recipe unless the condition holds."""
    if not condition:
        raise Unsuitable
