"""The service: HTTP routes, training jobs and the `fm` command."""
