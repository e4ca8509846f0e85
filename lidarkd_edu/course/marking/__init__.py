"""Telling whether a learner's answer is right and, if it is not, why."""
