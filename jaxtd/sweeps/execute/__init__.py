"""Running the jobs: blocks, workers, hosts and checkpoints."""
