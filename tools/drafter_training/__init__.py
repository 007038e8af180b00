"""The parts of train_drafter.py: a corpus of the target's own answers, the drafters, and the loop that fits them."""
