"""Where history comes from. Each source yields the same History."""
