"""Transplants a tiny model of every type in transformers, and records what each needs."""
