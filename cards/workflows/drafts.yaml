type: evaluator_optimizer
description: Writes a piece, and redrafts it until the critic rates it good.
generator: writer
evaluator: critic
max_refinements: 2
