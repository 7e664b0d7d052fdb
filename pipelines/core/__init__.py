"""The values that every other folder of `pipelines` shares: options, limits, sources and schemas."""
