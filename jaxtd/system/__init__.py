"""What jaxtd asks of the machine, and of JAX beyond its public interface."""
