"""Where variables and ops go."""
