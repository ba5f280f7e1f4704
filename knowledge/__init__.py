"""From detected labels to ConceptNet facts and GloVe vectors."""
