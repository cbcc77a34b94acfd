"""`Drive`, and one reader a dataset."""
