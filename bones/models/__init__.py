"""Black boxes, and the networks, tree ensembles and training code behind them."""
