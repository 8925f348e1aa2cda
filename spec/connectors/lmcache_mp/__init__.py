"""LMCacheMPConnector: one engine looks prompts up in LMCache's MP server, loads and stores them."""
