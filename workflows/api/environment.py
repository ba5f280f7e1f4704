from wayword.training.policy.split_environment import AgentObservation, NavigationEnvironment

__all__ = ["AgentObservation", "NavigationEnvironment"]
