"""Each benchmark's own rules for routes: what is valid, its metrics and its submission."""
