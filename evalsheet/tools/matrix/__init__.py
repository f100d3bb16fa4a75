"""`matrix`: runs each prompt with each model, and ranks them."""
