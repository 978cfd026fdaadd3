"""Trains int8 networks of the kind that Upreel ships.

`train.train` is the entry point. `pairs` makes low- and high-resolution pairs with the help of `degrade` and `motion`,
and `fit` trains a `network` on `patches` of them, with the `soap` optimiser. `search` looks for the best shape at a
given speed. Only making pairs needs PyAV.
"""
