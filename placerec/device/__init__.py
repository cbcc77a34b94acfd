"""What runs on a GPU besides the networks, in torch. All of it also runs on CPU tensors."""
