"""What people look at: plots, the replay page and the report."""

from treepolicy.files import writing

# Matplotlib makes its folders as it is imported, and gives up if it can make none.
with writing("Matplotlib's cache"):
    import matplotlib

    matplotlib.get_cachedir()
