"""The stages of a build. Each makes one table of the store, and owns its version and its writer."""
