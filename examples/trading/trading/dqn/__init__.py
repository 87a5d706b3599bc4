"""Double DQN on C51 distributions, with noisy layers and prioritised replay."""
