"""What the user wrote, read and validated: the table, the prompts and spreadsheet damage."""
