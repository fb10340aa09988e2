// The official JS SDK through the gateway. Prints what it saw on each binding, as JSON on its last line.
import { createPublicKey, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { SendMessageRequest, TaskState, verifyAgentCardSignature } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import grpc from "@grpc/grpc-js";

const { url, headers } = JSON.parse(process.argv[2]);
const options = { serviceParameters: headers };
const { keys } = await (await fetch(`${url}/agents/.well-known/jwks.json`)).json();
const verify = verifyAgentCardSignature(async (kid) =>
  createPublicKey({ key: keys.find((key) => key.kid === kid), format: "jwk" }),
);
const fetchImpl = (to, init) => fetch(to, { ...init, headers: { ...init.headers, ...headers } });
const card = await new DefaultAgentCardResolver({ fetchImpl }).resolve(`${url}/agents/travel/`);
await verify(card);
await verify(await (await fetch(`${url}/agents/travel/.well-known/agent-card.json`)).json());
const tampered = await verify({ ...card, name: "Other" }).then(() => "accepted", () => "refused");

const saying = (text, ids) =>
  SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...ids } });
const grpcChannelCredentials = grpc.credentials.createSsl(readFileSync(process.env.NODE_EXTRA_CA_CERTS));
const seen = { tampered };
for (const transport of [
  new JsonRpcTransportFactory(),
  new RestTransportFactory(),
  new GrpcTransportFactory({ grpcChannelCredentials }),
]) {
  const client = await new ClientFactory({ transports: [transport] }).createFromAgentCard(card);
  const asked = await client.sendMessage(saying("ask"), options);
  await client.sendMessage(saying("Oslo", { taskId: asked.id }), options);
  const done = await client.getTask({ id: asked.id }, options);
  const events = [];
  for await (const event of client.sendMessageStream(saying("chunks"), options)) events.push(event.payload.$case);
  const other = await client.sendMessage(saying("ask"), options);
  seen[transport.protocolName] = {
    asked: TaskState[asked.status.state],
    result: done.artifacts[0].parts[0].content.value,
    events,
    cancelled: TaskState[(await client.cancelTask({ id: other.id }, options)).status.state],
    missing: await client.getTask({ id: "none" }, options).catch((error) => error.name),
  };
}
console.log(JSON.stringify(seen));
process.exit(0);
