"""A lesson: training, proximal steps, consolidation and the closed-form head."""
