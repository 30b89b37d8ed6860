"""The Open Inference Protocol (KServe V2), which Triton's and KServe's clients speak."""
