"""Find the best items for one context: the catalogue, its quantised index, and top-k search."""
