"""Give a Hugging Face model another tokenizer: its vocabulary, tensors, fills and files."""
