"""What is done to a case, from scan to harmonized row. The commands and the node all use `Recipe`."""
