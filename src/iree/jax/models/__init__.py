"""Models built on the public interface."""
