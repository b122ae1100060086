"""Rewrites what IREE lacks or gets wrong. Each file has one fault."""
