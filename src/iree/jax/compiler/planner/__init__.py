"""Makes a `plan` from the module that fusion leaves.

`building` reads the steps, with a buffer for each value. `planning` has them placed and verified.
"""
