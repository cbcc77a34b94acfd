"""A ray-cast town, written in the layouts of real datasets."""
