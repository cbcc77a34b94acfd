"""Maps, locating a scan in one, and closing loops."""
