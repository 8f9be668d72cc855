from runguard.checks.spiral.check import Spiral

__all__ = ["Spiral"]
