"""`prep`: Beam pipelines that turn raw files into a dataset. Its public interface is the command."""
