"""A seeded simulator of preempted trainings, and an oracle for what an export of their files must give."""
