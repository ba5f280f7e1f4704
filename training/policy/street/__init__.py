"""The street policy, which matches the words of an instruction with the places around it."""
