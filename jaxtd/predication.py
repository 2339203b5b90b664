"""Loops that stay quick under `vmap`."""

import jax

while_loop = jax.lax.while_loop
