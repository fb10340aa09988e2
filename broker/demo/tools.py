"""Acme's tools. They check nothing themselves: whatever reaches them, they do."""

import json
import re
from email.message import EmailMessage
from pathlib import Path
from typing import Any


class Tools:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def search_docs(self, query: str) -> dict[str, str]:
        """The document that shares most words with the query."""
        documents = {path.name: path.read_text() for path in sorted((self.folder / "docs").iterdir())}
        best = max(documents, key=lambda name: len(_words(query) & _words(documents[name])))
        return {"document": best, "text": documents[best]}

    def create_ticket(self, title: str, queue: str, reporter: str) -> str:
        return f"INC-{1000 + self._append('tickets.jsonl', title=title, queue=queue, reporter=reporter)}"

    def issue_refund(self, amount_usd: float) -> str:
        return f"REF-{self._append('refunds.jsonl', amount_usd=amount_usd)}"

    def send_email(self, to: str, subject: str, body: str) -> str:
        """Into a folder; nothing leaves this machine."""
        message, outbox = EmailMessage(), self.folder / "outbox"
        message["To"], message["Subject"] = to, subject
        message.set_content(body)
        outbox.mkdir(exist_ok=True)
        name = f"{len(list(outbox.iterdir())) + 1}.eml"
        (outbox / name).write_bytes(bytes(message))
        return f"outbox/{name}"

    def _append(self, name: str, **row: Any) -> int:
        with (self.folder / name).open("a+") as file:
            file.write(json.dumps(row) + "\n")
            file.seek(0)
            return len(file.readlines())


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
