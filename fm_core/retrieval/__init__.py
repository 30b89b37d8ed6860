"""Ranking items for a context, and training on logs that hold only positive rows."""
