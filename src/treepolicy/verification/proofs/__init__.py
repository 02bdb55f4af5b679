"""Graph in; explanation, proof or an exactly cleaned graph out."""
