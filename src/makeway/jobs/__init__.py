"""Durable bulk work: one store, and one runner that feeds its rows to the batch lane."""
