"""Using a trained model: evaluation, prediction, export and nearest neighbours."""
