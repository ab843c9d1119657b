"""What ranks observe for `scalebench verify`. `analysis/verify` judges it."""
