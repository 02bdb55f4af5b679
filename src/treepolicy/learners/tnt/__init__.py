"""Tree in Tree decision graphs (Zhu and Shoaran, NeurIPS 2021, arXiv 2110.00392)."""
