"""The steps that run a user's transform over the input, once, and stage its rows."""
