"""Features, for linear function approximation (chapters 9 and 10)."""

from jaxtd.features.aggregation import Aggregation
from jaxtd.features.base import Active, Features
from jaxtd.features.estimates import values
from jaxtd.features.tiles import TileCoding

__all__ = ["Active", "Aggregation", "Features", "TileCoding", "values"]
