"""Folders of images or audio as inputs: listing their files, and reading a listing. Nothing is decoded here."""
