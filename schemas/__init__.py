"""What `prep` and `trainer` agree on: the dataset format of docs/format.md, and access to files."""
