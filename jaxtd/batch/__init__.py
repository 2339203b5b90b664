"""Batch updating: what TD(0) and Monte Carlo make of a fixed set of episodes (section 6.3)."""

from jaxtd.batch.estimates import certainty_equivalence, monte_carlo, td0
from jaxtd.batch.iteration import NotConverged
from jaxtd.batch.simulation import simulate

__all__ = ["NotConverged", "certainty_equivalence", "monte_carlo", "simulate", "td0"]
