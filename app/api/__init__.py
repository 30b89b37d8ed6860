"""The HTTP API: its routes and schemas, and the middleware that every request passes through."""
