"""Tables and their keys, dates and saved files. Nothing here knows of models."""
