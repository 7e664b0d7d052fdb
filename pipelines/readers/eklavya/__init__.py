"""The pickles of the EKLAVYA dataset: its binaries, its split file and its instruction vectors."""
