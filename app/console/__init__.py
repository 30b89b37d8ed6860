"""The web console. Its pages only display, and make every change through the HTTP API."""
