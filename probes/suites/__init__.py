"""Where instances come from: the built-in generators, VGI-Bench, a folder in VBVR's form, or one image."""
