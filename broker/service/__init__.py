"""The use cases: load, decide, commit, answer. They speak the messages of protos/, and know no transport."""
