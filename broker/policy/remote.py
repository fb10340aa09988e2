"""An agent's `remote` section."""

from broker.core.remote import Credential, Remote
from broker.policy.fields import Name, Section, VariableName


class CredentialModel(Section):
    bearer_env: VariableName

    def build(self) -> Credential:
        return Credential(bearer_env=self.bearer_env)


class RemoteModel(Section):
    owner: Name
    card: str
    credential: CredentialModel | None = None

    def build(self) -> Remote:
        return Remote(owner=self.owner, card=self.card, credential=self.credential.build() if self.credential else None)
