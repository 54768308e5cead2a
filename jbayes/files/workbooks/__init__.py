"""The sheets of each kind of workbook, with every cell as its own format and type show it."""
