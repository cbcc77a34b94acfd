"""Ways from a weather-corrupted latent to a clear one."""
