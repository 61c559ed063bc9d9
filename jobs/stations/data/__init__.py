"""`campaign data`: station files as people have them, turned into the study's data set."""
