// Chromium's own WebRTC, under each generation of Trystero, against `livesync relay` and `livesync daemon`.
// It must run where there is only loopback.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, openSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { setTimeout } from "node:timers/promises";

import { serve } from "./chromium.js";
import { RELAY, ROOM, noteBy } from "./peer-facts.js";

const GENERATIONS = ["0.25", "0.26", "0.27"];
assert.deepEqual(Object.keys(networkInterfaces()), ["lo"]);

const binary = process.env.LIVESYNC ?? "livesync";
const home = await mkdtemp(join(tmpdir(), "livesync-peers-"));
const [vault, log] = [join(home, "vault"), join(home, "log")];
/** @type {import("node:child_process").CommonSpawnOptions} */
const options = { env: { HOME: home }, stdio: ["ignore", "ignore", openSync(log, "a")] };

await mkdir(vault);
await writeFile(join(vault, "daemon.md"), noteBy("daemon"));
const children = [spawn(binary, ["relay", "--listen", new URL(RELAY).host], options)];
try {
  const accepted = GENERATIONS.map((generation) => `--accept-peer=${generation}`);
  const address = `sls+p2p://:${encodeURIComponent(ROOM.passphrase)}@${ROOM.id}?relays=${RELAY}`;
  execFileSync(binary, ["init", address, vault, "--no-encryption", "--set=device-name=daemon", ...accepted], options);
  children.push(spawn(binary, ["-C", vault, "daemon"], options));
  for (const generation of GENERATIONS) await meet(generation);
} catch (error) {
  console.error(await readFile(log, "utf8"));
  throw error;
} finally {
  const running = children.filter((child) => child.kill());
  await Promise.all(running.map((child) => once(child, "exit")));
  await rm(home, { recursive: true });
}

/** @param {string} generation */
async function meet(generation) {
  const trystero = `node_modules/trystero-${generation}`;
  const find = (/** @type {string} */ path) => `/${[`${trystero}/${path}`, path].find(existsSync)}`;
  const imports = {
    trystero: `/${trystero}/dist/index.mjs`,
    "@trystero-p2p/core": find("node_modules/@trystero-p2p/core/dist/index.mjs"),
    "@noble/secp256k1": find("node_modules/@noble/secp256k1/index.js"),
  };
  const page = `<!doctype html><script type="importmap">${JSON.stringify({ imports })}</script>
    <script type="module" src="/peer-page.js"></script>`;
  const { visit } = await serve(async (path) => (/\.m?js$/.test(path) ? readFile(`.${path}`, "utf8") : page));

  // A page without the right to record may use only the default route, and there is none.
  const flags = ["--allow-loopback-in-peer-connection", "--use-fake-ui-for-media-stream"];
  const outcome = await visit(`http://localhost/?${generation}`, flags);
  assert.ok(outcome.checked, `Trystero ${generation}: ${outcome.error}`);
  const file = join(vault, `${generation}.md`);
  for (let tries = 0; tries < 600 && !existsSync(file); tries++) await setTimeout(100);
  assert.ok((await readFile(file, "utf8")) === noteBy(generation), `${file} is garbled`);
  for (const what of outcome.checked) console.log(`Chromium with Trystero ${generation}: ${what}`);
}
