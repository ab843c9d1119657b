"""What `watch` runs in the processes of a job that another launcher has started."""
