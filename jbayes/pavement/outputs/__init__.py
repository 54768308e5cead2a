"""The tables that follow from a fitted network."""
