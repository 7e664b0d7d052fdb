"""Building blocks for compiled loops: the decorators, machine operations, protocol buffer fields and array buffers."""
