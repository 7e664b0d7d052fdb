"""Tokens, sentences, vocabulary files and pretrained vectors."""
