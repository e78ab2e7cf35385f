"""Multiple-choice questions on articles, in RACE's format."""
