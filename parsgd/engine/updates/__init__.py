"""How a gradient becomes a change of the weights: the rule's state, the penalty and the store."""
