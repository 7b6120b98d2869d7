"""Out-of-distribution scoring with class-conditional Gaussians."""
