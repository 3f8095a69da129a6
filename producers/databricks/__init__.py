"""Reading a live Databricks workspace. `client` and `statements` know nothing of Kafka."""
