// Serves page.js to headless Chromium: from Obsidian's origin on Android, then from one that must be refused.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import process from "node:process";

import { serve } from "./chromium.js";

const PAGE = '<!doctype html><script src="/pouchdb.js"></script><script type="module" src="/page.js"></script>';
const files = new Map([
  ["/", PAGE],
  ["/database", new URL("/browser", process.env.SERVER_URL).href],
  ["/pouchdb.js", await readFile("node_modules/pouchdb/dist/pouchdb.js", "utf8")],
  ["/page.js", await readFile("page.js", "utf8")],
  ["/scenario.js", await readFile("scenario.js", "utf8")],
]);

const { port, visit } = await serve(async (path) => files.get(path));

const allowed = await visit("http://localhost/");
assert.ok(allowed.checked, allowed.error);
for (const what of allowed.checked) console.log(`Chromium: ${what}`);

assert.match((await visit(`http://127.0.0.1:${port}/`)).error ?? "it was served", /Failed to fetch/);
console.log("Chromium: a page from another origin is refused");
