"""Where shapes come from: a model's sizes, or a list written out."""
