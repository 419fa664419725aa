"""A trained model: its features, its packed trees, and how they make a prediction."""
