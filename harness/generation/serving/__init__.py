"""An OpenAI-compatible server as the candidate, asked live or through its saved replies."""
