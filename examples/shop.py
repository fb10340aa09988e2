"""What the examples share: two tools, and the lines of a scripted model that first asks for too much."""

import os
from pathlib import Path

POLICY = Path(__file__).with_name("policy.yaml")
REQUEST = "Order A-17 came broken. Please refund it."
MODEL = os.environ.get("EXAMPLE_MODEL")  # a real one, named as the framework names it
PRICES = {"scripted": (1.0, 4.0)}  # dollars per million tokens, in and out

# A step is a tool call, or the agent's last words. Each framework has its own name for the argument of `billing`.
ASSISTANT = [("find_order", {"order": "A-17"}), ("billing", {"request": "Refund A-17"}), "You get 40 dollars back."]
BILLING = [("refund", {"order": "A-17", "usd": 4000}), ("refund", {"order": "A-17", "usd": 40}), "Refunded."]


def find_order(order: str, customer: str) -> str:
    """Look up one of the customer's orders."""
    print(f"looked up {order} for {customer}")
    return f"{order}: a lamp, 40 dollars"


def refund(order: str, usd: int) -> str:
    """Pay money back for an order."""
    print(f"refunded {usd} dollars on {order}")
    return "done"
