"""Graph forecasts of gridded atmospheres."""
