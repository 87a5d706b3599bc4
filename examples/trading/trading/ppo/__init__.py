"""Proximal policy optimisation (PPO), with generalised advantage estimation (GAE)."""
