"""What a drive holds, and what is wrong with it."""
