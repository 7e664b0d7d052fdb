"""The models, one in each file, and the parts that they share. `registry` lists them."""
