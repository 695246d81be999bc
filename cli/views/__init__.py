"""Records as people read them. Everything that came from elsewhere is made printable on its way out."""
