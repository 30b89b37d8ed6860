"""From raw cells to sparse features: survey the rows, build an encoder, encode with it."""
