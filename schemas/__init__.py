"""What all the other packages share: the dataset format of docs/format.md, text rules, file access and kernels."""
