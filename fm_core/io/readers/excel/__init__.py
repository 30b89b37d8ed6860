"""Read Excel workbooks. `sheet` gives the cells, and `reader` finds the table among them."""
