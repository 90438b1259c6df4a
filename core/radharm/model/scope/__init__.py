"""What a model was fitted on, and so which rows it holds for."""
