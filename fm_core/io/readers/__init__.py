"""One reader for each format. `base` describes what they have in common."""
