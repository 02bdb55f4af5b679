"""The EM tree (Hehn and Hamprecht, 2017): trained soft, and annealed until it is hard."""
