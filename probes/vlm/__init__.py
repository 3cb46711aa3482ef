"""Rate clips by asking a vision-language model. docs/vlm.md and docs/judge.md give the method."""
