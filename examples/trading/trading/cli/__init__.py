"""The command. All printing is here, and PyTorch is imported only once there is work for it."""
