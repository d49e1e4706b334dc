"""TensorBoard event files, written with no server, torch or TensorFlow."""
