"""The tiers behind the local cache, which many hosts share."""
