"""Plans a run before it takes time or money, and launches it on a Cloud TPU."""
