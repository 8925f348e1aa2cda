"""What runs inside the servers. The fork server imports it once, for all of them."""
