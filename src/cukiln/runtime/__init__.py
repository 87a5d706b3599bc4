"""Loads and launches code through the CUDA driver. Knows neither compiler nor cache."""
