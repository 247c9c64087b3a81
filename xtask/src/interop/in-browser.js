// Serves page.js to headless Chromium: from Obsidian's origin on Android, then from one that must be refused.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { text } from "node:stream/consumers";

const PAGE = '<!doctype html><script src="/pouchdb.js"></script><script type="module" src="/page.js"></script>';
const files = new Map([
  ["/", PAGE],
  ["/database", new URL("/browser", process.env.SERVER_URL).href],
  ["/pouchdb.js", await readFile("node_modules/pouchdb/dist/pouchdb.js", "utf8")],
  ["/page.js", await readFile("page.js", "utf8")],
  ["/scenario.js", await readFile("scenario.js", "utf8")],
]);

const site = createServer(async (request, response) => {
  if (request.url === "/outcome") site.emit("outcome", JSON.parse(await text(request)));
  response.setHeader("Content-Type", `text/${request.url?.endsWith(".js") ? "javascript" : "html"}; charset=utf-8`);
  response.end(files.get(request.url ?? ""));
});
await once(site.listen(0, "127.0.0.1").unref(), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());

const allowed = await visit("http://localhost/");
assert.ok(allowed.checked, allowed.error);
for (const what of allowed.checked) console.log(`Chromium: ${what}`);

assert.match((await visit(`http://127.0.0.1:${port}/`)).error ?? "it was served", /Failed to fetch/);
console.log("Chromium: a page from another origin is refused");

/**
 * @param {string} address
 * @returns {Promise<{ checked?: string[], error?: string }>}
 */
async function visit(address) {
  const profile = await mkdtemp(join(tmpdir(), "livesync-chromium-"));
  const flags = [
    "--headless",
    // The sandbox does not start as root or in most containers, and only these pages are ever loaded.
    "--no-sandbox",
    "--no-proxy-server",
    "--disable-background-networking",
    // This gives the page Obsidian's origin without port 80, and keeps the browser off the network.
    `--host-resolver-rules=MAP localhost:80 127.0.0.1:${port}, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
    `--user-data-dir=${profile}`,
  ];
  const browser = spawn(process.env.BROWSER ?? "chromium", [...flags, address], { stdio: "ignore" });
  const exited = once(browser, "exit");
  try {
    const outcome = once(site, "outcome", { signal: AbortSignal.timeout(180_000) });
    return (await Promise.race([outcome, exited.then(() => [{ error: "the browser stopped" }])]))[0];
  } finally {
    browser.kill();
    await exited;
    await rm(profile, { recursive: true, maxRetries: 10 });
  }
}
