"""Running the checks as events arrive. Agents and `backtest` both use this."""
