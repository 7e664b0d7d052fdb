"""`WriteDataset`: staging the rows of a user's Beam pipeline, and building a dataset from them in that pipeline."""
