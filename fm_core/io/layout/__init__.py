"""Find the data in a table that a person laid out. The CSV and Excel readers share this."""
