"""Moved to gpuroi.jobs.survey."""

from gpuroi.jobs.survey import Surveys

__all__ = ["Surveys"]
