// Runs in the browser: a peer that pulls the daemon's note, has its own pulled, leaves and returns.

import { RELAY, ROOM, noteBy } from "./peer-facts.js";

/** @typedef {(method: string, ...args: unknown[]) => Promise<any>} Call */

const name = location.search.slice(1);
const hasKeys = name >= "0.27";
/** Official peers cut an envelope every so many UTF-16 units. */
const CUT = 7680;
const REV = `1-${"0".repeat(32)}`;
const [chunk, text] = [`h:${name}`, noteBy(name)];
/** @type {Record<string, object>} */
const documents = {
  [chunk]: { type: "leaf", data: text },
  [`${name}.md`]: { type: "plain", path: `${name}.md`, children: [chunk], ctime: 1, mtime: 1, size: new Blob([text]).size },
};

const timeUp = new Promise((_, reject) => setTimeout(reject, 120_000, new Error("the time is up")));
/** @type {string[]} */
const checked = [];
const outcome = await Promise.race([run(), timeUp]).then(
  () => ({ checked }),
  (/** @type {Error} */ error) => ({ error: `${error.message}, after: ${checked.join("; ")}` }),
);
await fetch("/outcome", { method: "POST", body: JSON.stringify(outcome) });

async function run() {
  // The import map says which generation this is.
  const trystero = await import(import.meta.resolve("trystero"));
  let peer = await connect(trystero);
  const { results } = await peer.call("db.changes", { since: "", style: "all_docs", limit: 10_000 });
  const docs = results.map((/** @type {any} */ row) => ({ id: row.id, rev: row.changes[0].rev }));
  const pulled = (await peer.call("db.bulkGet", { docs, revs: true })).results;
  const byId = new Map(pulled.map((/** @type {any} */ row) => [row.id, row.docs[0].ok]));
  const note = byId.get("daemon.md").children.map((/** @type {string} */ id) => byId.get(id).data);
  check("pulls a long note", note.join("") === noteBy("daemon"));
  check("has its own note pulled", (await peer.call("legacy/reqSync", peer.id)).ok === true);

  const { id } = peer;
  await peer.room.leave();
  peer = await connect(trystero);
  check("leaves, and returns under the same id", peer.id === id);
}

/** @param {any} trystero */
async function connect(trystero) {
  const config = { appId: "self-hosted-livesync", password: ROOM.password, identity: "none" };
  const room = trystero.joinRoom({ ...config, relayConfig: { urls: [RELAY] }, rtcConfig: { iceServers: [] } }, ROOM.id);
  const id = hasKeys ? (await room.getSelf()).peerId : trystero.selfId;
  const [advertisement, rpc] = [room.makeAction("ad"), room.makeAction("rpc2")];
  const listen = (/** @type {any} */ action, /** @type {(data: any) => unknown} */ listener) =>
    hasKeys ? action.onMessage(listener) : (action.onMessage = listener);
  /** @type {Map<string, (response: any) => void>} */
  const waiting = new Map();
  /** @type {Map<string, string[]>} */
  const streams = new Map();

  const send = async (/** @type {object} */ envelope) => {
    const [payload, streamId] = [JSON.stringify(envelope), crypto.randomUUID()];
    const total = Math.ceil(payload.length / CUT);
    if (total === 1) return rpc.send({ wire: "raw", payload });
    for (let index = 0; index < total; index++) {
      await rpc.send({ wire: "chunk", streamId, index, total, payload: payload.slice(index * CUT, (index + 1) * CUT) });
    }
  };
  /** @type {Call} */
  const call = async (method, ...args) => {
    const requestId = crypto.randomUUID();
    const responded = new Promise((resolve) => waiting.set(requestId, resolve));
    await send({ kind: "request", requestId, method, args });
    const response = await responded;
    if (!response.ok) throw new Error(`${method}: ${response.error.message}`);
    return response.data;
  };
  listen(rpc, async ({ wire, streamId, total = 1, payload }) => {
    if (wire === "chunk-ack") return;
    const pieces = [...(streams.get(streamId) ?? []), payload];
    if (pieces.length < total) return streams.set(streamId, pieces);
    const { kind, requestId, method, args, ...response } = JSON.parse(pieces.join(""));
    if (kind === "response") waiting.get(requestId)?.(response);
    if (kind === "request") await send({ kind: "response", requestId, ok: true, data: await answer(method, args[0], call) });
  });

  await new Promise((resolve) => listen(advertisement, resolve));
  await advertisement.send({ peerId: id, name, platform: "browser" });
  await send({ kind: "handshake", versionMajor: 1, versionMinor: 0 });
  if ((await call("legacy/!reqAuth", id)) !== true) throw new Error("the daemon does not accept us");
  return { room, id, call };
}

/**
 * @param {string} method
 * @param {any} argument
 * @param {Call} call
 */
async function answer(method, argument, call) {
  switch (method) {
    case "legacy/!reqAuth":
      return true;
    case "legacy/getTweakSettings":
      return call(method, argument);
    case "legacy/reqSync":
      return { ok: true };
    case "db.info":
      return { db_name: name, update_seq: 2 };
    case "db.get":
      return { _id: argument, _rev: "0-1", mark: "1" };
    case "db.put":
      return { ok: true, id: argument._id, rev: "0-1" };
    case "db.changes": {
      const rows = Object.keys(documents).map((id, index) => ({ id, changes: [{ rev: REV }], seq: index + 1 }));
      return { results: rows.slice(Number(argument.since)), last_seq: 2 };
    }
    case "db.bulkGet": {
      const history = { _rev: REV, _revisions: { start: 1, ids: [REV.slice(2)] } };
      const read = (/** @type {string} */ id) =>
        id in documents ? { ok: { _id: id, ...history, ...documents[id] } } : { error: { status: 404 } };
      return { results: argument.docs.map((/** @type {any} */ { id }) => ({ id, docs: [read(id)] })) };
    }
  }
}

/**
 * @param {string} what
 * @param {boolean} holds
 */
function check(what, holds) {
  if (!holds) throw new Error(`not so: ${what}`);
  checked.push(what);
}
