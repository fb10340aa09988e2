"""Who is calling: workloads, users and people, and the keys and certificates behind them."""
