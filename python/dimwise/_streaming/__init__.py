"""Moments of data that arrives in batches. `module` has the class, and the rest its safeguards."""

from dimwise._streaming.module import Moments

__all__ = ["Moments"]
