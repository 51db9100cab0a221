"""`pretrained`: published networks for photos and text, cut to size and given a new head."""

from search_spaces.pretrained.space import Pretrained

__all__ = ["Pretrained"]
