# Versions come from --constraint files, which this rule cannot see.
ignored:
  - DL3013
