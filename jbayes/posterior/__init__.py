"""`infer`, and what follows from any engine's answer."""
