"""Maps columns to event fields."""
