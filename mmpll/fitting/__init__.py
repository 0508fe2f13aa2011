"""From a label file to a config, and from its training to resolved labels: ``mmpll fit``."""
