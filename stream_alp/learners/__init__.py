"""Online learners, each a function of its settings and its training examples."""
