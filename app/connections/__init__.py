"""Limits on connections, which protect a worker from slow, silent or too many clients.

They extend uvicorn's HTTP protocol, so only `fm serve` has them. `protocol` limits one connection,
`watchdog` checks all of them, and `acceptor` keeps new ones from waiting.
"""
