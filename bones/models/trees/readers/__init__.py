"""One reader for each library of trees."""
