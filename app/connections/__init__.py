"""Our extensions of uvicorn's HTTP protocol, which `fm serve` runs. Only they use its internals."""
