"""Programs and functions, from their definition to a compiled Artifact."""
