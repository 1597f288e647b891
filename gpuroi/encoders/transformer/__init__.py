"""Vision transformers as cell encoders. Only `network` imports PyTorch."""
