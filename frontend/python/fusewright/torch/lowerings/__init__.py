"""What each ATen op becomes. A lowering takes its site, then the op's own arguments."""

from fusewright.torch.lowerings import indexing, norms, pointwise, products, reductions, sources, views  # noqa: F401
from fusewright.torch.lowerings.registry import LOWERINGS, Site

__all__ = ["LOWERINGS", "Site"]
