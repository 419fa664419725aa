"""Where honest residuals come from, and the proofs that they are honest."""
