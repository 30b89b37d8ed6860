"""The service: the HTTP API, training jobs, the web console and the `fm` command.

Start with `app.main`, which assembles the application and describes the way of a request.
"""
