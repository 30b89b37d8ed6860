"""Training jobs: stored in SQLite, and run one at a time in a child process."""
