"""The plain definitions of tokenizers, sentence splitting and vocabularies."""
