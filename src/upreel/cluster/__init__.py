"""Ray: places workers, moves tensors and asks for nodes. Nothing else imports it."""
