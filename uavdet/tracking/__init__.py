"""Track ids, camera motion, and counts at lines and in zones."""
