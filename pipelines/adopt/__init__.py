"""`prep adopt`: a dataset made of shards that another program wrote."""
