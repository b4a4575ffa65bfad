"""Draws the charts of `harness.report.series` with matplotlib, a module for each kind."""

from harness.report.plots.rendering import as_png, as_svg, draw

__all__ = ["as_png", "as_svg", "draw"]
