"""What app.py searches."""

PAGES = {"hours": "Open at nine", "repairs": "Repairs take a day"}
