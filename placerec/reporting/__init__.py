"""The page that `test` writes, and the figures that training sends to TensorBoard. No Lightning."""
