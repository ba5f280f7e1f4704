"""The checker, which says which words of an instruction its route does not bear out."""
