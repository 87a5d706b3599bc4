"""Facts about GPU targets, toolkits and drivers. The tables are in `facts.toml`."""
