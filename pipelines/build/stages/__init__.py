"""The stages, one to a file. `build/stage.py` says what a stage is, and lists them."""
