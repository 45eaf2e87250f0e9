"""Clusters that lose, gain and change members."""
