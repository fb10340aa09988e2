// A vendor on the official JS SDK, with a card that this SDK signed. Prints its URL.
import { generateKeyPairSync } from "node:crypto";
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent, generateAgentCardSignature } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";

const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const artifact = { artifactId: "a", parts: [{ text: `did ${userMessage.parts[0].content.value}` }] };
    const status = (state) => ({ state: `TASK_STATE_${state}` });
    bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status: status("WORKING") })));
    await new Promise((resolve) => setTimeout(resolve, 20));
    bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact })));
    bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: status("COMPLETED") })));
    bus.finished();
  },
  async cancelTask() {},
};

const app = express();
const server = app.listen(0, "127.0.0.1", async () => {
  const url = `http://127.0.0.1:${server.address().port}`;
  const card = {
    name: "JS",
    description: "Says what it did.",
    version: "1",
    supportedInterfaces: [{ url: `${url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    capabilities: { streaming: true },
  };
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const signed = await generateAgentCardSignature(privateKey, { alg: "ES256", kid: "js", typ: "JOSE" })(card);
  const requestHandler = new DefaultRequestHandler(AgentCard.fromJSON(card), new InMemoryTaskStore(), executor);
  app.get("/.well-known/agent-card.json", (_, response) => response.json(signed));
  app.get("/keys", (_, response) => response.json({ keys: [{ ...publicKey.export({ format: "jwk" }), kid: "js" }] }));
  app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  console.log(url);
});
