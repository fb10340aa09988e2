// Usage: node client.js ADDRESS AGENTS_FOLDER USER_TOKEN_FILE
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { Agent, Denied } from "./gate.js";

const [address, folder, tokenFile] = process.argv.slice(2);
const [assistant, billing] = ["assistant", "billing"].map((name) => new Agent(address, join(folder, name)));

function refund({ order, usd }) {
  console.log(`refunded ${usd} dollars on ${order}`);
  return "done";
}

const root = await assistant.startTask(readFileSync(tokenFile, "utf8").trim(), "Please refund order A-17.", "chat-17");
await root.call("find_order", { order: "A-17" }, ({ order, customer }) => console.log(`looked up ${order} for ${customer}`));

const gate = await billing.accept((await root.delegate("billing", "Refund A-17")).grant);
for (const usd of [4000, 40, 40]) { // too much, then right, then a retry that pays nothing more
  try {
    await gate.call("refund", { order: "A-17", usd }, refund);
  } catch (error) {
    if (!(error instanceof Denied)) throw error;
    console.log(`refused: ${error.reason}`);
  }
}
await gate.finish("Refunded.");
await root.finish();
console.log(`broker audit show ${root.traceId}`);
for (const agent of [assistant, billing]) agent.close();
