"""The containers that rows travel in: raw table chunks, and encoded CSR batches."""
