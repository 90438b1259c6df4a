"""What correctors are fitted with: rows, batches, subjects, design matrices and regression."""
