import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";

import PouchDB from "pouchdb";

import { replicateBothWays } from "./scenario.js";

setTimeout(() => {
  throw new Error("replication did not finish within two minutes");
}, 120_000).unref();

const folder = await mkdtemp(join(tmpdir(), "livesync-pouchdb-"));
process.chdir(folder);
try {
  const checked = await replicateBothWays(PouchDB, new URL("/node", process.env.SERVER_URL).href);
  for (const what of checked) console.log(`Node: ${what}`);
} finally {
  process.chdir(tmpdir());
  await rm(folder, { recursive: true });
}
