"""HF3FSKVConnector, against its real metadata server, with vLLM's file client in place of 3FS."""
