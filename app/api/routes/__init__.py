"""The HTTP routes. Each parses its request, makes one call and responds."""
