"""Engines advance many runs of one program. They know nothing of learning."""
