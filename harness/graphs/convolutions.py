"""The workspaces of a convolution's algorithms, by MegEngine's formulas."""

from allocators.parts.units import round_up
from harness.graphs.model import Algorithm, Convolution

_ALIGNMENT = 512
_WINOGRAD_OUTPUT_TILE = 6
_WINOGRAD_TILES_AT_ONCE = 16
_WINOGRAD_CHANNELS_AT_ONCE = 1024


def candidates(shape: Convolution) -> tuple[Algorithm, ...]:
    """The algorithms that apply, most preferred first. The last needs no workspace."""
    found = []
    if shape.groups == 1:
        found.append(Algorithm("im2col", _im2col_bytes(shape)))
        if shape.kernel == (3, 3) and shape.stride == shape.dilation == (1, 1):
            found.append(Algorithm("winograd", _winograd_bytes(shape)))
    return (*found, Algorithm("direct", 0))


def _im2col_bytes(shape: Convolution) -> int:
    plane = shape.element_bytes * shape.batch * shape.output[0] * shape.output[1]
    patch = shape.in_channels * shape.kernel[0] * shape.kernel[1]
    return _bundle(plane * shape.out_channels, plane * patch)


def _winograd_bytes(shape: Convolution) -> int:
    tile = shape.element_bytes * (_WINOGRAD_OUTPUT_TILE + shape.kernel[0] - 1) ** 2
    tiles = tile * _WINOGRAD_TILES_AT_ONCE
    outputs = min(shape.out_channels, _WINOGRAD_CHANNELS_AT_ONCE)
    transforms = _bundle(tiles * shape.in_channels, tiles * outputs, 2 * tile)
    return _bundle(transforms, tile * shape.in_channels * shape.out_channels)


def _bundle(*parts: int) -> int:
    """Aligned parts in one buffer, with room to align its start."""
    total = sum(round_up(part, _ALIGNMENT) for part in parts)
    return total + _ALIGNMENT if total else 0
