"""From a case to tensors."""
