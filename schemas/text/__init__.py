"""The reference implementations of tokenizers, sentence splitting and vocabularies."""
