"""What environments and agents are, and what passes between them."""

from jaxtd.core.interface import Agent, Env, Observation, Step, Transition, Update

__all__ = ["Agent", "Env", "Observation", "Step", "Transition", "Update"]
