"""A reinforcement-learning trading pipeline that lives on the GPU. See README.md."""
