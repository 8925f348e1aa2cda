"""OffloadingConnector: one engine stores prompts in CPU memory, and loads them back."""
