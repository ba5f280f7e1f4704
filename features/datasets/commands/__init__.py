"""Short generated commands, which ask whether a follower does what it is told."""

KINDS = ("stay", "turn", "distance", "stairs", "room", "sequence", "return", "negation")
PEOPLES = "people"
"""One more kind: the first moves of people's instructions."""
