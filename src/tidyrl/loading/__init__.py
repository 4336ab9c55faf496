"""Opening what a user names: a run, its settings and its policy. Trust is checked here."""
