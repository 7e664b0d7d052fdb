"""What compiled loops are made of: the decorators, machine operations, protocol buffer fields and array buffers."""
