"""Admit work by its cost in memory and time, and refuse the rest at once."""

from app.errors import Refusal


def overloaded() -> Refusal:
    refusal = Refusal(503, "overloaded", "The service has too much work. Try again in a second.")
    refusal.headers = {"Retry-After": "1"}
    return refusal
