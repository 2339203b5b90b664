"""Many runs over a grid of settings: planning them, driving an engine, labelling the results."""
