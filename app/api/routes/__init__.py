"""The HTTP routes. Each parses, makes one call and responds."""
