"""The parts of the state machine in test_model.py."""
