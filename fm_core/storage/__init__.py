"""Models on disk: the model file, the registry of versions, and safe ways to write files."""
