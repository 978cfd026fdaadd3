"""Training of the int8 networks that Upreel ships."""
