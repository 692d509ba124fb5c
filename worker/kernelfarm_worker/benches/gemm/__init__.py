"""The data, references and checks of matrix products."""
