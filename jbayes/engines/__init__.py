"""The ways to solve for a posterior, their common contract, and the ladder that orders them."""
