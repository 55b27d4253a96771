"""PyTorch's own decompositions, for the ops that have no lowering."""

from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from fusewright.torch.lowerings import LOWERINGS

aten = torch.ops.aten

# Those that the core set keeps whole, or leaves out.
_FURTHER = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _native_batch_norm_legit
    addmv arange batch_norm_backward clamp_max clamp_min col2im cudnn_batch_norm
    cudnn_batch_norm_backward empty_like grid_sampler_2d lerp linalg_vector_norm native_batch_norm
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""


@cache
def decompositions() -> dict[Any, Any]:
    table = {**core_aten_decompositions(), **get_decompositions([getattr(aten, name) for name in _FURTHER.split()])}
    return {op: decomposition for op, decomposition in table.items() if op not in LOWERINGS}
