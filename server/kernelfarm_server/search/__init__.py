"""Chooses which points of a space to time next. It knows nothing of what the points mean."""

from kernelfarm_server.search.proposals import Search
from kernelfarm_server.search.strategies import Strategy, make_search

__all__ = ["Search", "Strategy", "make_search"]
