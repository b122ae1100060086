"""Rewrites of IREE's own IR, between two of its phases.

There the dispatches are known, and arithmetic looks the same whether it is elementwise, in a
reduction or in a kernel of ours, and at any shape.
"""
