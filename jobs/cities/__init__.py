"""Next-day forecasts for a city."""
