"""The field's data sets. The scorer and the store both read them through ``reading``."""
