"""Chains: matmuls that make a large matrix, work along its rows, and matmuls that consume it.

Attention's gradient and a softmax's loss over a vocabulary are chains. A block of rows needs no
other, so a chain can run without ever holding its whole matrix. `fusion.chains` finds them.
"""
