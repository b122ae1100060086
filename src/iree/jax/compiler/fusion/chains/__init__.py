"""Finds chains in StableHLO. `templates.chains` says what they are, and runs them."""
