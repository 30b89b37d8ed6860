"""What a scalar, a number, a date or a column name means. Every way in shares these rules."""
