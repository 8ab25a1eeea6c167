"""Test media, tiny models, fakes and process helpers."""
