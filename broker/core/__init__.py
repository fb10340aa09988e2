"""Pure rules. Nothing here does I/O or reads a clock: time and state arrive as arguments."""
