// A gate for Node, built from the .proto files alone.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const ANSWER_MS = 30_000;
const includeDirs = [fileURLToPath(new URL("../../protos", import.meta.url))];
const contract = loader.loadSync("broker/v1/broker.proto", { includeDirs, defaults: true });
const { Broker } = grpc.loadPackageDefinition(contract).broker.v1;

// Just enough of google.rpc.Status and google.rpc.ErrorInfo to read a refusal's reason.
const field = (id, type, rule) => ({ id, type, rule });
const google = loader.fromJSON({
  nested: {
    Status: { fields: { details: field(3, "Any", "repeated") } },
    Any: { fields: { value: field(2, "bytes") } },
    ErrorInfo: { fields: { reason: field(1, "string") } },
  },
});

/** The broker said no, or did not answer. `reason` is a name from reason.proto, in lower case. */
export class Denied extends Error {
  constructor(error) {
    super(error.details, { cause: error });
    const [status] = error.metadata.get("grpc-status-details-bin");
    const info = status && google.Status.deserialize(status).details?.[0];
    this.reason = info ? google.ErrorInfo.deserialize(info.value).reason.toLowerCase() : "unavailable";
  }
}

export class Agent {
  /** `folder` comes from `broker agent enroll`. */
  constructor(address, folder) {
    const [ca, key, certificate] = ["ca.crt", "tls.key", "tls.crt"].map((name) => readFileSync(join(folder, name)));
    this.client = new Broker(address, grpc.credentials.createSsl(ca, key, certificate));
  }

  ask(method, request) {
    return new Promise((resolve, reject) => {
      const done = (error, answer) => (error ? reject(new Denied(error)) : resolve(answer));
      this.client[method](request, { deadline: Date.now() + ANSWER_MS }, done);
    });
  }

  async startTask(userToken, request, conversation) {
    return new Gate(this, await this.ask("StartTask", { id: randomUUID(), userToken, request, conversation }));
  }

  async accept(grant) {
    return new Gate(this, await this.ask("Accept", { grant }));
  }

  close() {
    this.client.close();
  }
}

class Gate {
  constructor(agent, grant) {
    this.ask = (method, request) => agent.ask(method, { grant: grant.token, ...request });
    this.user = grant.facts["user.id"];
    this.traceId = grant.traceId;
  }

  /** Runs `fn` with the broker's arguments, and not the caller's. A repeated side effect gets the stored result. */
  async call(tool, args, fn) {
    const leave = await this.ask("Admit", { tool, argsJson: JSON.stringify(args), attempt: randomUUID() });
    if (leave.run === 0) return JSON.parse(leave.resultJson);
    // The tool has run by then, so a report that is lost must not hide what came of it.
    const report = (how) => this.ask("Report", { callId: leave.callId, run: leave.run, ...how }).catch(console.warn);
    let result;
    try {
      result = await fn(JSON.parse(leave.argsJson));
    } catch (error) {
      await report({ outcome: "OUTCOME_UNKNOWN", error: String(error) });
      throw error;
    }
    await report({ outcome: "OUTCOME_DONE", resultJson: JSON.stringify(result ?? null) });
    return result;
  }

  delegate(agent, goal) {
    const handoff = { goal, user: this.user, constraintsJson: "[]", budget: {} };
    return this.ask("Delegate", { id: randomUUID(), agent, handoff });
  }

  finish(result = null) {
    return this.ask("Finish", { resultJson: JSON.stringify(result) });
  }
}
