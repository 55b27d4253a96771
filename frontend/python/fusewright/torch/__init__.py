"""The bridge to PyTorch: a backend for `torch.compile`, export to graph files, and attention."""

from fusewright.torch import _version  # noqa: F401 - it must come first, to name what is missing
from fusewright.torch.attention import scaled_dot_product_attention
from fusewright.torch.dynamo import FallbackWarning, backend
from fusewright.torch.exporting import export

__all__ = ["FallbackWarning", "backend", "export", "scaled_dot_product_attention"]
