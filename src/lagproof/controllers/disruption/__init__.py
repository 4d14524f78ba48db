"""The disruption (PodDisruptionBudget) controller."""
