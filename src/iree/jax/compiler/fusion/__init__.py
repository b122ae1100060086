"""Chooses the operations that run together in one kernel on a CPU, and records why it cuts."""
