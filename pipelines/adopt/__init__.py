"""`prep adopt`, which makes a dataset from shards that another program wrote."""
