"""One sweep on several nodes. Node 0 decides and records; the others start ranks when told."""
