"""A help-centre assistant in six parts. `contract` is what they share; `app` joins them."""
