"""From a file or a frame to a typed `Batch`."""
