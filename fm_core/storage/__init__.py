"""Models on disk: the artifact format, and named versions."""
