"""Why an engine generates other text than the Hugging Face model that it was made from."""
