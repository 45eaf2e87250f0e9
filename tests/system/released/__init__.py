"""Data folders as released builds wrote them, which every later build must open whole."""
