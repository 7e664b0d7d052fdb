"""The feature types, and converting rows to them.

A type is one subclass of `base.FeatureType` in one file, with one line in `registry.TYPES`. `prep`, the readers and
`Predictor` reach it only through that class.
"""
