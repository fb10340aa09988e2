"""Everything that the broker sends to other people's servers goes through here."""
