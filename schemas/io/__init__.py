"""Access to files, local or in an object store: reading, atomic writing, locking and versioned JSON."""
