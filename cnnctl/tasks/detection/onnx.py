"""The steps of `suppression.py` as ONNX operators, so that an export gives final boxes.

Candidates are rows of left, top, right, bottom, confidence and class. Those that matter are
gathered from the whole batch into one list, worked on there, and scattered back.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from cnnctl.inference.onnx.graph import Graph
from cnnctl.network.network import Network
from cnnctl.tasks.detection import suppression
from cnnctl.tasks.detection.decoding import decode_in_onnx

CORNERS, CONFIDENCE, CLASS = [0, 1, 2, 3], [4], [5]
PICTURE, RANK = [0], [1]
"""The columns of a candidate's place: its picture in the batch, and its rank by confidence."""


class FinalBoxes:
    """Adds the operators from a detector's map to [batch, `MAX_OBJECTS`, 6]."""

    def __init__(self, graph: Graph, network: Network, classes: int, threshold: float) -> None:
        self._graph, self._network, self._classes = graph, network, classes
        self._threshold = max(threshold, 1e-30)
        self._count = min(math.prod(network.output_shape[:2]) * classes, suppression.MAX_CANDIDATES)

    def add(self, outputs: str) -> str:
        """Return the final boxes, given the network's flat outputs."""
        add, pick = self._graph.add, self._pick
        candidates = self._candidates(outputs)
        places = self._non_maximum_suppression(candidates)
        kept = add("GatherND", candidates, places)
        corners = self._voted(candidates, kept, places)

        is_same = add("Greater", self._ious(corners, corners), self._real(suppression.SAME_BOX_IOU))
        is_same = add("And", is_same, self._pairs("Equal", places, places, PICTURE))
        repeats = add("And", is_same, self._pairs("Greater", places, places, RANK))
        is_second = add("ReduceMax", add("Cast", repeats, to=TensorProto.FLOAT), axes=[1])
        loss = add("Mul", is_second, self._real(1 - suppression.SECOND_CLASS_FACTOR))
        confidences = add("Mul", pick(kept, CONFIDENCE), add("Sub", self._real(1), loss))

        is_sure = add("GreaterOrEqual", confidences, self._real(self._threshold))
        stays = add("And", is_sure, add("Greater", self._areas(corners), self._real(0)))
        rows = add("Concat", corners, confidences, pick(kept, CLASS), axis=1)
        zeros = add("Mul", candidates, self._real(0))
        table = add("ScatterND", zeros, places, add("Where", stays, rows, self._real(0)))
        table = add("Pad", table, self._whole([0, 0, 0, 0, suppression.MAX_OBJECTS, 0]))
        _, order = self._top(pick(table, CONFIDENCE), suppression.MAX_OBJECTS)
        return add("GatherND", table, order, batch_dims=1)

    def _candidates(self, outputs: str) -> str:
        """Return each picture's most confident candidates, in order."""
        graph, add, tile = self._graph, self._graph.add, self._network.input_shape
        corners, confidences = decode_in_onnx(graph, outputs, self._network.output_shape, tile)
        ends = self._pick(corners, [0, 1]), self._pick(corners, [2, 3])
        corners = add("Concat", add("Min", *ends), add("Max", *ends), axis=2)
        corners = add("Min", add("Relu", corners), self._real([tile[1], tile[0]] * 2))
        column = add("Reshape", confidences, self._whole([0, -1, 1]))
        confidences, indices = self._top(column, self._count)
        classes = add("Mod", indices, self._whole(self._classes))
        cells = add("Div", add("Sub", indices, classes), self._whole(self._classes))
        corners = add("GatherND", corners, cells, batch_dims=1)
        return add(
            "Concat", corners, confidences, add("Cast", classes, to=TensorProto.FLOAT), axis=2
        )

    def _non_maximum_suppression(self, candidates: str) -> str:
        """Return the places of the candidates that stay."""
        add, pick = self._graph.add, self._pick
        is_class = add("Equal", pick(candidates, CLASS), self._real(np.arange(self._classes)))
        scores = add("Where", is_class, pick(candidates, CONFIDENCE), self._real(0))
        selected = add(
            "NonMaxSuppression",
            pick(candidates, CORNERS),
            add("Transpose", scores, perm=[0, 2, 1]),
            self._whole([suppression.MAX_OBJECTS]),
            self._real([suppression.SAME_OBJECT_IOU]),
            self._real([np.nextafter(np.float32(self._threshold), np.float32(0))]),
        )
        return pick(selected, [0, 2])

    def _voted(self, candidates: str, kept: str, places: str) -> str:
        """Return the corners of each kept box, as the weighted mean of its voters'."""
        add, pick, share = self._graph.add, self._pick, suppression.MIN_VOTER_SHARE
        floor = self._real(share * self._threshold)
        may_vote = add("GreaterOrEqual", pick(candidates, CONFIDENCE[0]), floor)
        voter_places = add("Transpose", add("NonZero", may_vote))
        voters = add("GatherND", candidates, voter_places)
        ious = self._ious(pick(kept, CORNERS), pick(voters, CORNERS))
        votes = add("Greater", ious, self._real(suppression.SAME_OBJECT_IOU))
        for condition in (
            self._pairs("Equal", places, voter_places, PICTURE),
            self._pairs("LessOrEqual", places, voter_places, RANK),
            self._pairs("Equal", kept, voters, CLASS),
            self._pairs("LessOrEqual", add("Mul", kept, self._real(share)), voters, CONFIDENCE),
        ):
            votes = add("And", votes, condition)
        weights = add("Where", votes, add("Transpose", pick(voters, CONFIDENCE)), self._real(0))
        total = add("Max", add("ReduceSum", weights, self._whole([1])), self._real(1e-30))
        return add("Div", add("MatMul", weights, pick(voters, CORNERS)), total)

    def _ious(self, first: str, second: str) -> str:
        add, pairs = self._graph.add, self._pairs
        width = add("Sub", pairs("Min", first, second, [2]), pairs("Max", first, second, [0]))
        height = add("Sub", pairs("Min", first, second, [3]), pairs("Max", first, second, [1]))
        shared = add("Mul", add("Relu", width), add("Relu", height))
        both = pairs("Add", self._areas(first), self._areas(second), [0])
        return add("Div", shared, add("Max", add("Sub", both, shared), self._real(1e-9)))

    def _areas(self, corners: str) -> str:
        sides = self._graph.add("Sub", self._pick(corners, [2, 3]), self._pick(corners, [0, 1]))
        return self._graph.add("Mul", self._pick(sides, [0]), self._pick(sides, [1]))

    def _pairs(self, operator: str, first: str, second: str, column: list[int]) -> str:
        """Apply an operator to one column of each row of `first` and each row of `second`."""
        across = self._graph.add("Transpose", self._pick(second, column))
        return self._graph.add(operator, self._pick(first, column), across)

    def _top(self, values: str, count: int) -> tuple[str, str]:
        """Return the largest values along the second axis, and their indices."""
        largest = self._graph.add("TopK", values, self._whole([count]), axis=1, results=2)
        return largest, self._graph.nodes[-1].output[1]

    def _pick(self, table: str, columns: int | list[int]) -> str:
        return self._graph.add("Gather", table, self._whole(columns), axis=-1)

    def _real(self, values: ArrayLike) -> str:
        return self._graph.constant("real", values)

    def _whole(self, values: ArrayLike) -> str:
        return self._graph.constant("whole", values, np.int64)
