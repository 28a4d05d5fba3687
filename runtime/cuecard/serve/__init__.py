"""Cards for other programs. Each protocol is an adapter over one Service."""
