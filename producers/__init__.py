"""Everything that turns files and feeds into records on Kafka."""
