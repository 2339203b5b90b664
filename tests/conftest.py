import gc
import os
import signal

# A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# XLA's last bits differ on a GPU, and the tests bring their own cards.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

# Tracing makes millions of objects that last, and the collector would keep going over them.
gc.set_threshold(100_000)
