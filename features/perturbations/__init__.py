"""Named, seeded changes to what a model is given, which show what it depends on."""
