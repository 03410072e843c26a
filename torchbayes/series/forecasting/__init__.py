"""Forecasts that average over many simple models."""
