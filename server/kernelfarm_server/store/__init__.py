"""All of the SQL. Each function takes a connection, so that its caller decides what one transaction holds."""
