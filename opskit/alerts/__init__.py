"""`opskit check`: what to send, to whom, and when."""
