"""What is done around a fit: recipes, held-out scores, comparison and importance."""
