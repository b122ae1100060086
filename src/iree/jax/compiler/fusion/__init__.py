"""Chooses the operations that run together in one kernel, and records why it cuts."""
