# Conditional values with an exact truth. A method gets the model and 1,000 training rows, not the distribution.
budgets: [8d]
seeds: [0, 1, 2]
anchor: kernelshap
hides_game: true
problems:
  gaussian: &known
    overrides: [game.removal=conditional, game.conditional=known]
    instances: 50
    training_rows: 2000000000
  gaussian_strong: *known
  gaussian_wide: {<<: *known, instances: 20}
  mixed: *known
parts:
  numbers: {problems: [gaussian, gaussian_strong, gaussian_wide]}
