"""What another program's log amounts to. Nothing is concluded that the log does not hold."""
