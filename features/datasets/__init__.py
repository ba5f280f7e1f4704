"""The field's datasets. The scorer and the store both read them through ``reading``."""
