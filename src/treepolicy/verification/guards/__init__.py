"""Rules around a policy that make its claims hold, whatever it has learned."""
