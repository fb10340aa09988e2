"""What an agent imports. Each piece is written once, as coroutines; `blocking` drives the same code without a loop."""
