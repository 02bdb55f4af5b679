"""Making environments, playing episodes, and the statistics of returns."""
