"""PyTorch's caching allocator."""

from allocators.online.torch_caching.policy import TorchCaching

__all__ = ["TorchCaching"]
