"""Joins procedures and globals into one stateful module."""
