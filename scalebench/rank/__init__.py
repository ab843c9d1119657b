"""What runs inside a rank. The forkserver imports it, so importing must not touch a device."""
