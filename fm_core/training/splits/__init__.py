"""Choose which rows validate: at random, the latest, whole groups, or the user's own."""
