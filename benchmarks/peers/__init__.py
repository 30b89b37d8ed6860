"""Scripts that run in the peers' own environment. Each takes its settings as one JSON argument."""
