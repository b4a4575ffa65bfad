"""The words that pass between a recorder and its child for Python programs."""

# What the child is to record, unless it is given one of PyTorch's devices.
EITHER = "either"
TORCH = "torch"

# The kinds of its notes in the `Alarm`.
TORCH_BEGAN = "torch-began"
TORCH_CHOSEN = "torch-chosen"
NO_MODULE = "no-module"
