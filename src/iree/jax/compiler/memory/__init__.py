"""Decides which buffers may be overwritten, and when."""
