"""The containers that hold rows: chunks of raw cells, and encoded CSR batches."""
