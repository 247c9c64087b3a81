// Shows a page to headless Chromium, and waits for the outcome that the page posts.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { text } from "node:stream/consumers";

/** @param {(path: string) => Promise<string | undefined>} read */
export async function serve(read) {
  const site = createServer(async (request, response) => {
    const { pathname } = new URL(request.url ?? "", "http://localhost");
    if (pathname === "/outcome") site.emit("outcome", JSON.parse(await text(request)));
    response.setHeader("Content-Type", `text/${/\.m?js$/.test(pathname) ? "javascript" : "html"}; charset=utf-8`);
    response.end(await read(pathname));
  });
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());

  /**
   * @param {string} address
   * @param {string[]} moreFlags
   * @returns {Promise<{ checked?: string[], error?: string }>}
   */
  async function visit(address, moreFlags = []) {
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
      ...moreFlags,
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
  return { port, visit };
}
