"""The Tool value, and the things that become one."""
