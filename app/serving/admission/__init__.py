"""Admit work by its cost in memory and time, and refuse the rest at once."""

from app.errors import APIError


def overloaded() -> APIError:
    refusal = APIError(503, "overloaded", "The service has too much work. Try again in a second.")
    refusal.headers = {"Retry-After": "1"}
    return refusal
