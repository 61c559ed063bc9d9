"""What a run does: one trainer, and a sub-package for each study."""
