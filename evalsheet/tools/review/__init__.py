"""`review`: takes a person's marks into the sheet and the labels."""
