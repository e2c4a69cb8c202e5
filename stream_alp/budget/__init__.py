"""Limits on label requests and stored samples."""

from stream_alp.budget.base import PROPOSAL_TTL_TOKENS, Budget
from stream_alp.budget.fractional import FractionalBudget
from stream_alp.budget.hourly import HourlyBudget

__all__ = ["PROPOSAL_TTL_TOKENS", "Budget", "FractionalBudget", "HourlyBudget"]
