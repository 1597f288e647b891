"""`gpuroi train`."""
