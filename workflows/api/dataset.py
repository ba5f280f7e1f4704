from wayword.training.data.dataset import RouteDataset, RouteItem, RouteItems

__all__ = ["RouteDataset", "RouteItem", "RouteItems"]
