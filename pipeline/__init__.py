"""What every part shares: events, policy, context, rules, topics and the evidence store."""
