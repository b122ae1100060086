"""Runs iree-compile: its flags, its cache, its limits and its errors."""
