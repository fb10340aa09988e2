"""The `broker` command. Exit 0 is yes, 1 is a refusal or a failed check, and 2 is bad usage or input."""
