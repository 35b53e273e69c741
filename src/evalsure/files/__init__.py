"""Reading files of items and results, whatever saved them."""
