"""What compiled code holds, read from its bytes."""
