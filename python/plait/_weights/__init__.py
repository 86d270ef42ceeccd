"""Weight files, as they are published."""
