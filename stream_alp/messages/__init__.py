"""Records, commands and proposals."""
