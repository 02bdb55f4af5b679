"""DTSemNet (Panda et al., 2024): a network that is, exactly, a hard oblique tree."""
