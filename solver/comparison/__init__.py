from .comparison import Comparison

__all__ = ["Comparison"]
