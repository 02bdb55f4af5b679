"""Where claims leave several actions, tries a constant one in place of the policy's own choice."""

from treepolicy.search.state import SearchState


def choose_guards(search: SearchState) -> bool:
    """Take other guards that are shorter and good enough, or no longer and better. Whether any."""
    constraints, start = search.episodes.evaluator.constraints, search.best
    tried = {constraints.guards}
    while (guards := constraints.guards) is not None and search.spare > 0:
        policy = search.best.policy
        sizes = {one: one.apply(policy).n_terms for one in guards.variants() if one not in tried}
        size = guards.apply(policy).n_terms
        for variant in sorted((one for one in sizes if sizes[one] <= size), key=sizes.__getitem__):
            tried.add(variant)
            constraints.guards = variant
            objective = search.objective if sizes[variant] < size else search.objective_to_beat
            if search.accept(policy, objective):
                break
            constraints.guards = guards
        else:
            break
    return search.best is not start
