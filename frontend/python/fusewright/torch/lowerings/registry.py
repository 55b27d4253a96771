"""The table of lowerings, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from fusewright.arrays import dtype_of
from fusewright.graph import Graph
from fusewright.tensor import Dim, DType, Operand, Tensor

if TYPE_CHECKING:
    from fusewright.torch.translation import Translation

aten = torch.ops.aten
LOWERINGS: dict[Any, Callable[..., Any]] = {}
Lowering = TypeVar("Lowering", bound=Callable[..., Any])


def lowers(*ops: Any) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


@dataclass(frozen=True)
class Site:
    """The node that is being lowered. Its type and its dims are those that PyTorch traced for its first result."""

    translation: Translation
    node: Any

    @property
    def g(self) -> Graph:
        return self.translation.graph

    @property
    def traced(self) -> Any:
        traced = self.node.meta["val"]
        return next(each for each in traced if each is not None) if isinstance(traced, list | tuple) else traced

    @property
    def dtype(self) -> DType:
        return dtype_of(self.traced.dtype)

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.translation.shape_of(self.traced)

    @property
    def wide_dtype(self) -> DType:
        """For the steps within an op, which PyTorch does not round."""
        return "f32" if self.dtype in ("f16", "bf16") else self.dtype

    def is_read(self, result: int) -> bool:
        return any(user.args[1] == result for user in self.node.users)

    def filled(self, value: Operand, shape: Sequence[Dim] | None = None, dtype: DType | None = None) -> Tensor:
        return self.g.broadcast(
            self.g.cast(value, dtype=dtype or self.dtype), shape=self.shape if shape is None else shape
        )

    def with_rank(self, x: Tensor, axis: int, rank: int) -> Tensor:
        """With unit axes around x's, which start at `axis`."""
        return self.g.reshape(x, shape=[*[1] * axis, *x.shape, *[1] * (rank - axis - x.ndim)])

    def at_least_1d(self, x: Tensor) -> Tensor:
        """PyTorch takes the axes 0 and -1 of a scalar."""
        return x if x.ndim else self.g.reshape(x, shape=[1])


def repeated(values: Sequence[int] | int, count: int) -> list[int]:
    """PyTorch lets one number stand for every spatial axis."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * count if len(listed) == 1 else listed
