"""Acme's invented data. The tools really read and write these files."""

import sqlite3
from contextlib import closing
from pathlib import Path

DOCUMENTS = {
    "travel-policy.md": "# Travel policy\n\nFly economy. A flight within Europe may cost up to $300.\n",
    "laptops.md": "# Loaner laptops\n\nAsk the IT queue for a loaner laptop three days before you leave.\n",
    "holidays.md": "# Holidays\n\nBook time off with your manager. Unused days carry over until March.\n",
}

# Tenant 42 is Acme. The other tenant's orders, and the card numbers, must never reach an agent.
SALES = """
CREATE TABLE regions (region TEXT, manager TEXT);
CREATE TABLE orders (order_id INTEGER, tenant_id TEXT, region TEXT, order_date DATE, amount DECIMAL, card_number TEXT);
INSERT INTO regions VALUES ('Iberia', 'Carol'), ('Nordics', 'Dan');
INSERT INTO orders VALUES
    (1, '42', 'Iberia', '2026-01-12', 1200, '0000-0001'),
    (2, '42', 'Iberia', '2026-02-03', 3400, '0000-0002'),
    (3, '42', 'Nordics', '2026-02-17', 2100, '0000-0003'),
    (4, '42', 'Iberia', '2026-02-24', 650, '0000-0004'),
    (5, '77', 'Iberia', '2026-02-25', 99000, '0000-0005');
"""


def create(folder: Path) -> None:
    (folder / "docs").mkdir(parents=True, exist_ok=True)
    for name, text in DOCUMENTS.items():
        (folder / "docs" / name).write_text(text)
    if not (folder / "sales.db").exists():
        with closing(sqlite3.connect(folder / "sales.db")) as db:
            db.executescript(SALES)
