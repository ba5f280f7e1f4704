"""The KEFA speaker (Zeng et al., 2023): its settings, its network and its losses."""
