"""What was asked for: each setting, its checks, and the masking of secrets."""
