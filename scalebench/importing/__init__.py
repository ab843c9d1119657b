"""`scalebench import`: logs, tables and nccl-tests' output become ordinary runs."""
