"""What is stored: signatures, the manifest, and files that are written whole or not at all."""
