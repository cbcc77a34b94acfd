"""One writer a dataset: simulated drives in its files and folders."""
