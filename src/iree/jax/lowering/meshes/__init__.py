"""Runs what a program would spread over a mesh of devices on one."""
