"""SAC's update with its gradients written out, for networks too small to hide autograd's cost."""

from treepolicy.sb3.fused.sac import FusedSAC

__all__ = ["FusedSAC"]
