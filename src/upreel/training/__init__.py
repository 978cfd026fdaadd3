"""Trains int8 networks of the kind that Upreel ships.

`fit.train` is the entry point. `pairs` makes low- and high-resolution pairs with the help of `degrade` and `motion`,
`network` is the PyTorch model, `soap` is its optimiser, and `search` looks for the best shape at a given speed.
"""
