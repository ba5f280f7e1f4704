"""What is computed from text: sub-instructions, and the words and vectors of captions."""
