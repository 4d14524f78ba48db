"""How often rehearsals agree with real Kubernetes, on generated cases. See docs/fidelity.md."""
