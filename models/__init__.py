"""One adapter per model family: its settings, how it is loaded and run, and how its latents are decoded."""
