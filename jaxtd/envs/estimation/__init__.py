"""A table of any discrete Gymnasium environment, estimated by stepping it."""

from jaxtd.envs.estimation.estimated import EstimatedMDP, estimate

__all__ = ["EstimatedMDP", "estimate"]
