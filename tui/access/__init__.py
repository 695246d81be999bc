"""Who is at the dashboard, and what it offers them."""
