"""The loop IR: each array as a function of its indices, with no schedule.

`nodes` has the expressions, and `statements` what is made of them. `lowering` reads StableHLO.
"""
