"""The optional fast path for /predict."""
