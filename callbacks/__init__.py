"""Lightning callbacks that evaluate retrieval and save its results."""
