"""Tables as people save them, and the cases that they hold."""
