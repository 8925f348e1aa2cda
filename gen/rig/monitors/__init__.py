"""The properties, judged from what the real code does. No monitor knows the model."""
