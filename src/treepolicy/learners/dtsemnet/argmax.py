"""From a tree of action values to an ordinary graph of actions."""

from treepolicy.policy import Floats, Graph, GraphBuilder, LinearLeaves


def argmax_graph(values: Graph) -> Graph:
    """Each leaf of `A` linear values becomes `A(A-1)/2` comparisons. A tie keeps the first."""
    assert isinstance(values.leaves, LinearLeaves)
    builder = GraphBuilder(values.n_columns)
    handles = {
        values.n_splits + leaf: _tournament(builder, weights, values.leaves.biases[leaf])
        for leaf, weights in enumerate(values.leaves.weights)
    }
    for split in reversed(range(values.n_splits)):
        _, threshold, no, yes = values.splits[split]
        handles[split] = builder.split(
            values.weights[split], threshold, yes=handles[yes], no=handles[no]
        )
    return builder.build(handles[0])


def _tournament(builder: GraphBuilder, weights: Floats, biases: Floats) -> int:
    # following[a] is what remains to be asked if action `a` leads after the current challenger.
    following = [builder.class_leaf(action) for action in range(len(biases))]
    for challenger in reversed(range(1, len(biases))):
        following = [
            builder.split(
                weights[challenger] - weights[leader],
                biases[leader] - biases[challenger],
                yes=following[challenger],
                no=following[leader],
            )
            for leader in range(challenger)
        ]
    return following[0]
