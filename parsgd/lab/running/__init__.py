"""Carries out single runs of a study, and keeps them in its folder."""
