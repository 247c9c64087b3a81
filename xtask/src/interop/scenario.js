// Two devices replicate through the server. The same steps run in Node and in a browser.

/** @typedef {PouchDB.Database<{ type: string, data: string }>} Database */

const NOTE = "notes/50% é+?.md";
const CHUNKS = 300;

/**
 * @param {PouchDB.Static} Pouch
 * @param {string} url A database that does not exist yet, with the account in its URL.
 * @returns {Promise<string[]>} What was checked.
 */
export async function replicateBothWays(Pouch, url) {
  const [remote, a, b, light] = [url, "a", "b", "light"].map((name) => /** @type {Database} */ (new Pouch(name)));
  /** @type {string[]} */
  const checked = [];
  /** @type {(what: string, found: unknown, expected: unknown) => void} */
  const check = (what, found, expected) => {
    if (JSON.stringify(found) !== JSON.stringify(expected)) {
      throw new Error(`${what}: found ${JSON.stringify(found)}, expected ${JSON.stringify(expected)}`);
    }
    checked.push(what);
  };
  /** @param {string} what */
  const converge = async (what) => {
    for (const device of [a, b, a]) await device.sync(remote);
    const expected = await leaves(a);
    check(what, [await leaves(b), await leaves(remote)], [expected, expected]);
  };

  await a.bulkDocs(Array.from({ length: CHUNKS }, (_, n) => ({ _id: `h:+${n}`, type: "leaf", data: `😀\n${n}` })));
  await a.put({ _id: NOTE, type: "plain", data: "first" });
  await b.put({ _id: "other.md", type: "plain", data: "from b" });
  await converge("new documents reach both devices");
  check("the server counts them", (await remote.info()).doc_count, CHUNKS + 2);

  await edit(a, "from a");
  await edit(b, "from b");
  await b.remove(await b.get("h:+0"));
  await converge("concurrent edits and a deletion reach both devices");
  const [mine, theirs] = await Promise.all([a, remote].map((db) => db.get(NOTE, { conflicts: true })));
  check("the edits conflict", mine._conflicts?.length, 1);
  check("the server picks PouchDB's winner", [theirs._rev, theirs._conflicts], [mine._rev, mine._conflicts]);

  for (const loser of mine._conflicts ?? []) await a.remove(NOTE, loser);
  await converge("the resolution reaches both devices");
  check("no conflict is left", (await b.get(NOTE, { conflicts: true }))._conflicts, undefined);
  check("a checkpoint spares a second reading", (await b.replicate.from(remote)).docs_read, 0);

  await light.replicate.from(remote, { selector: { type: { $ne: "leaf" } } });
  check("the plug-in's selector leaves out the chunks", (await light.allDocs()).rows.map((row) => row.id), [NOTE, "other.md"]);

  const live = [a, b].map((device) => device.sync(remote, { live: true }));
  for (const [from, to] of [[a, b], [b, a]]) {
    const data = `live from ${from.name}`;
    await edit(from, data);
    while ((await to.get(NOTE)).data !== data) await new Promise((resolve) => setTimeout(resolve, 20));
  }
  for (const sync of live) sync.cancel();
  await Promise.all(live);
  await remote.compact();
  await converge("live edits flow both ways, and survive a compaction");

  await Promise.all([remote, a, b, light].map((db) => db.destroy()));
  return checked;
}

/**
 * @param {Database} db
 * @param {string} data
 */
async function edit(db, data) {
  await db.put({ ...(await db.get(NOTE)), data });
}

/**
 * Every leaf, with its content and ancestry.
 * @param {Database} db
 */
async function leaves(db) {
  const { results } = await db.changes({ style: "all_docs" });
  const docs = results.flatMap(({ id, changes }) => changes.map(({ rev }) => ({ id, rev })));
  const found = (await db.bulkGet({ docs, revs: true })).results.flatMap((result) => result.docs);
  const members = ["_id", "_rev", "_deleted", "_revisions", "ids", "type", "data"];
  return found.map((leaf) => {
    if (!("ok" in leaf)) throw new Error(`${db.name} lists a leaf that it does not hold`);
    return JSON.stringify(leaf.ok, members);
  }).sort();
}
